// Reads xchain through ethers' EtherscanProvider, and the node through JsonRpcProvider, and prints both.
import { createRequire } from "node:module";

const [modules, server, node, token, holder, hash] = process.argv.slice(2);
const { Contract, EtherscanProvider, HDNodeWallet, JsonRpcProvider, Network } = createRequire(modules + "/")("ethers");

class Xchain extends EtherscanProvider {
  constructor() {
    super("mainnet", "sesame"); // its list of chains is fixed
  }
  async getNetwork() {
    return Network.from(138);
  }
  getPostUrl() {
    return `${server}/chains/138/api`;
  }
  getUrl(module, params) {
    return `${server}/v2/api?${new URLSearchParams({ chainid: 138, module, apikey: this.apiKey, ...params })}`;
  }
}

const ours = new Xchain();
const { interface: abi } = await ours.getContract(token);

async function read(provider) {
  const coin = new Contract(token, abi, provider);
  const receipt = await provider.getTransactionReceipt(hash);
  return {
    number: await provider.getBlockNumber(),
    block: (await provider.getBlock(3, true)).toJSON(),
    balance: await provider.getBalance(holder),
    pastBalance: await provider.getBalance(holder, 2),
    nonce: await provider.getTransactionCount(holder),
    code: await provider.getCode(token),
    slot: await provider.getStorage(token, 0),
    transaction: (await provider.getTransaction(hash)).toJSON(),
    receipt: receipt.toJSON(),
    coins: await coin.balanceOf(holder),
    gas: await coin.transfer.estimateGas(token, 1, { from: holder, accessList: [[token, []]] }),
    reason: await coin.transfer.staticCall(token, 2n ** 255n, { from: holder }).catch((error) => error.reason),
  };
}

const answers = { ours: await read(ours), nodes: await read(new JsonRpcProvider(node)) };
answers.history = await ours.fetch("account", { action: "txlist", address: holder });
answers.nothing = [
  await ours.fetch("account", { action: "txlist", address: "0x" + "12".repeat(20) }),
  await ours.fetch("logs", { action: "getLogs", address: "0x" + "12".repeat(20) }),
  await ours.getContract(holder),
];
const wallet = HDNodeWallet.fromPhrase("test test test test test test test test test test test junk");
const signed = await wallet.signTransaction({ to: holder, chainId: 138, gasLimit: 21000, gasPrice: 10 ** 10 });
answers.refusal = await ours.broadcastTransaction(signed).catch((error) => error.info.result.error.message);
console.log(JSON.stringify(answers, (_, value) => (typeof value === "bigint" ? String(value) : value)));
process.exit(0);

// SPDX-License-Identifier: CC0-1.0
// Contracts that break simple indexers.
pragma solidity ^0.8.28;

// As WETH9: wrapping emits no Transfer, unless `both`.
contract Wrapped {
    event Transfer(address indexed from, address indexed to, uint256 value);
    event Deposit(address indexed to, uint256 value);
    event Withdrawal(address indexed from, uint256 value);

    uint8 public constant decimals = 18;
    mapping(address => uint256) public balanceOf;
    bool both;

    constructor(bool emitsBoth) { both = emitsBoth; }

    function totalSupply() external view returns (uint256) { return address(this).balance; }

    function deposit() external payable {
        balanceOf[msg.sender] += msg.value;
        emit Deposit(msg.sender, msg.value);
        if (both) emit Transfer(address(0), msg.sender, msg.value);
    }

    function withdraw(uint256 value) external {
        balanceOf[msg.sender] -= value;
        payable(msg.sender).transfer(value);
        if (both) emit Transfer(msg.sender, address(0), value);
        emit Withdrawal(msg.sender, value);
    }

    function transfer(address to, uint256 value) external {
        balanceOf[msg.sender] -= value;
        balanceOf[to] += value;
        emit Transfer(msg.sender, to, value);
    }
}

contract Rebasing {
    event Transfer(address indexed from, address indexed to, uint256 value);

    mapping(address => uint256) shares;
    uint256 percent = 100;

    function balanceOf(address holder) external view returns (uint256) { return shares[holder] * percent / 100; }

    function rebase(uint256 to) external { percent = to; }

    function move(address from, address to, uint256 value) external {
        if (from != address(0)) shares[from] -= value * 100 / percent;
        shares[to] += value * 100 / percent;
        emit Transfer(from, to, value);
    }
}

// Answers each call with the bytes that it was given for its selector, and reverts for others.
contract Puppet {
    event Transfer(address indexed from, address indexed to, uint256 value);
    event Deposit(address indexed to, uint256 value);

    mapping(bytes4 => bytes) answers;

    function teach(bytes4 selector, bytes calldata answer) external { answers[selector] = answer; }

    function announce(address to, uint256 value) external { emit Transfer(address(0), to, value); }

    function deposit(uint256 value) external { emit Deposit(msg.sender, value); }

    fallback(bytes calldata) external returns (bytes memory answer) {
        answer = answers[msg.sig];
        require(answer.length > 0, "rate limit: batch too large");
    }
}

contract Child {
    constructor() payable {}

    function leave(address payable heir) external { selfdestruct(heir); }
}

contract Machine {
    error Refused(address who, uint256 amount);

    function run(address payable payee) external payable {
        payee.transfer(1);
        try this.payThenFail{value: 10}(payee) {} catch {}
        new Child{value: 2}();
        new Child{salt: bytes32(msg.value), value: 3}().leave(payee);
        (bool done,) = address(this).delegatecall(abi.encodeCall(this.divide, (1)));
        try this.divide(0) {} catch { require(done); }
    }

    function payThenFail(address payable payee) external payable {
        this.pay(payee);
        revert Refused(payee, msg.value);
    }

    function pay(address payable payee) external {
        payee.transfer(4);
        new Child();
    }

    function divide(uint256 by) external payable returns (uint256) { return 1 / by; }
}

contract Shop {
    struct Line { string item; uint16[2] sizes; }
    struct Order { address buyer; Line[] lines; }

    event Ordered(string indexed code, Order order, int8 discount, bool gift, string note);
    event Whispered(address indexed by, bytes4 word) anonymous;

    function order(string calldata code, Order calldata placed, int8 discount, bytes calldata note) external {
        emit Ordered(code, placed, discount, discount < 0, string(note));
        emit Whispered(msg.sender, 0x12345678);
    }
}

abstract contract Forwarder {
    function target() internal view virtual returns (address);

    function slot(string memory name) internal pure returns (uint256) { return uint256(keccak256(bytes(name))) - 1; }

    function load(uint256 at) internal view returns (address value) { assembly { value := sload(at) } }

    function save(uint256 at, address value) internal { assembly { sstore(at, value) } }

    fallback(bytes calldata input) external returns (bytes memory output) {
        bool done;
        (done, output) = target().delegatecall(input);
        require(done);
    }
}

// Silent at first, so that only its storage shows what it is.
contract Proxy is Forwarder {
    event Upgraded(address indexed implementation);

    constructor(address first) { save(slot("eip1967.proxy.implementation"), first); }

    function target() internal view override returns (address) { return load(slot("eip1967.proxy.implementation")); }

    function upgradeTo(address next) external {
        save(slot("eip1967.proxy.implementation"), next);
        emit Upgraded(next);
    }
}

contract Beacon {
    address public implementation;

    constructor(address first) { implementation = first; }
}

contract BeaconProxy is Forwarder {
    constructor(address beacon) { save(slot("eip1967.proxy.beacon"), beacon); }

    function target() internal view override returns (address) {
        return Beacon(load(slot("eip1967.proxy.beacon"))).implementation();
    }
}

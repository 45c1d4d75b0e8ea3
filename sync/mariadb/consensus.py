"""XChain's consensus constants. Activation heights move between its releases."""

import math

from sync.records import Stream

_TICKERS = {"bitcoin": "BTC", "litecoin": "LTC", "dogecoin": "DOGE"}
_DELAYS = {"BTC": 6, "LTC": 24, "DOGE": 60}
GAS_TICK = "XCHAIN"

_FAR = 999_999_999
_STATE_FORK = ((958_500, 3_143_000, 6_291_000), (145_000, 4_805_000, 67_000_000))
# BTC, LTC and DOGE, on mainnet and then on testnet. On regtest all are active from the start.
GATES = {
    "binary_state_keys": ((962_500, 3_160_000, 6_335_000), (0, 0, 0)),
    "index_map": ((0, 0, 0), (0, 0, 0)),
    "poll_finalize": _STATE_FORK,
    "token_supply": _STATE_FORK,
    "bet_status": ((963_000, 3_162_000, 6_338_000), (0, 0, 0)),
    "archive_v6": ((_FAR, _FAR, _FAR), (0, 0, 0)),
    "archive_doge_height": ((_FAR, _FAR, _FAR), (_FAR, _FAR, _FAR)),
}

_ROLES = {
    "BURN": """1XChainBurnAddressXXXXXXXXXbRsd2N DChainBurnAddressXXXXXXXXXXXawc9pt LXChainBurnAddressXXXXXXXXXXSkrYkJ
        mvs8WdppEhzQLxfcYwrr1eoKA2nUFi55ff mxchainburnaddressXXXXXXXXXXa8EAfp nchainburnaddressXXXXXXXXXXXYKgF7W""",
    "GAS": """1XChain3M4uRwcHqt4XuhVBUQ8cL4qQsA DGasfpttCnTijuuoAdiJ9sXJjG7vQ5pMkW LXChainCN6yjHVqqS9tYzYVYZ8CCZcSx72
        mgas5QYE38Bg34hwEjFKaE7Gs536FARue4 mgasDTdKu5DsbW97qSRnE8raAuYpKMfmhg mgash6jYSKAR3Q5HPpDgNX2BYr18q9N6GQ
        mgashLN9oSvj2CUJYKWdNxh6VkamPg1Ges mgassdEpzH2AuKGK9W5FZh8drWYKrpXk6D ngasn6zHFzJ72zpk3DBKmXhD2XtszujSDW""",
    "DONATE1": """1Donate1GERVKPW6GFQcnGeTa8dgL6Abyp DDonate1RBcwGnCRNnVtwuCmQyWW1Gn25f
        Ldonate18tNZcVThKm5MX33EjvhaanJ6Mg mfztXKX1HeVdCQf6pDCZFEzo5i5wYNHAM6 mgNY2ZXbnNEkRT5ZRF8yGamivrSX2QH97h
        muYHF9MMnK6Nmd5zx7EBtqEYZdaf2Xy8JX mybp5CceJvVV5tNCCiF7oBiZWko2fNkmnT mzdg8wGxgP3Jk45FuZPspumCL3Ruup37ob
        ndonate1dE87UXUFf4gjyhPg7hfQRJXVXr""",
    "DONATE2": """1Donate2LkbBrsanwCVRPWZCXAqQcvcqGz DDonate2o3Sg4phybp92oFpkmv8S9ZhGSV
        Ldonate2io846q2e7q8dUArh3TNnaq9ENb mkQd27aJSqsQ666z1Q4MLFmd3Ybqzy3TNw mmXU8RU7q3BUsyT66rtw1H6P7B2ZZd9c5Y
        muKEjejjXQvLY7Lp7Ecpn29gM2TCb5BLTF myBbbZ4t7BPoyNcT4sHtFwZDuiyYGDXLQM n2DLJPppXUi8jC6fLiSkthZi2sc9UKiZHd
        ndonate2wev8vKDgvd1DHhtJtvkRbn2usJ""",
    "REWARD": """1rewardsZAyeuLeFJKoAepYiNN5N6uSzn XXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXX
        mrewards4RQFYoZ5yEv4xr12PzfjDYViks mrewardshQqD1ptkEBZGjPDF77L5uKJQmk""",
}
ROLE_OF = {address: role for role, addresses in _ROLES.items() for address in addresses.split()}


class Consensus:
    def __init__(self, stream: Stream) -> None:
        self.ticker, self._network = _TICKERS.get(stream.chain, stream.chain.upper()), stream.network
        self.delay = _DELAYS.get(self.ticker, 0)

    def activation(self, gate: str) -> float:
        if self._network == "regtest":
            return 0
        if self._network in ("mainnet", "testnet") and self.ticker in _DELAYS:
            return GATES[gate][self._network == "testnet"][list(_DELAYS).index(self.ticker)]
        return math.inf

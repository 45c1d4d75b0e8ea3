// SPDX-License-Identifier: CC0-1.0
// Tokens for the tests against anvil. Anyone may mint. Run tests/contracts/compile after a change.
pragma solidity ^0.8.28;

contract Coin {
    event Transfer(address indexed from, address indexed to, uint256 value);
    event Approval(address indexed owner, address indexed spender, uint256 value);

    string public constant name = "Test Coin";
    string public constant symbol = "COIN";
    uint8 public constant decimals = 6;
    uint256 public totalSupply;
    mapping(address => uint256) public balanceOf;

    function mint(address to, uint256 value) external {
        totalSupply += value;
        balanceOf[to] += value;
        emit Transfer(address(0), to, value);
    }

    function burn(uint256 value) external {
        balanceOf[msg.sender] -= value;
        totalSupply -= value;
        emit Transfer(msg.sender, address(0), value);
    }

    function transfer(address to, uint256 value) external returns (bool) {
        require(balanceOf[msg.sender] >= value, "balance too low");
        balanceOf[msg.sender] -= value;
        balanceOf[to] += value;
        emit Transfer(msg.sender, to, value);
        return true;
    }

    function approve(address spender, uint256 value) external returns (bool) {
        emit Approval(msg.sender, spender, value);
        return true;
    }
}

contract Cards {
    event Transfer(address indexed from, address indexed to, uint256 indexed id);

    string public constant name = "Test Cards";
    string public constant symbol = "CARD";
    mapping(uint256 => address) public ownerOf;
    mapping(address => uint256) public balanceOf;

    // Mints, moves or burns, by who owns the card and who is to.
    function give(address to, uint256 id) external {
        address from = ownerOf[id];
        if (from != address(0)) balanceOf[from] -= 1;
        if (to != address(0)) balanceOf[to] += 1;
        ownerOf[id] = to;
        emit Transfer(from, to, id);
    }

    function supportsInterface(bytes4 id) external pure returns (bool) {
        return id == 0x80ac58cd || id == 0x01ffc9a7;
    }
}

contract Items {
    event TransferSingle(address indexed operator, address indexed from, address indexed to, uint256 id, uint256 value);
    event TransferBatch(address indexed operator, address indexed from, address indexed to, uint256[] ids, uint256[] values);

    mapping(address => mapping(uint256 => uint256)) public balanceOf;

    function mintBatch(address to, uint256[] calldata ids, uint256[] calldata values) external {
        for (uint256 i; i < ids.length; i++) balanceOf[to][ids[i]] += values[i];
        emit TransferBatch(msg.sender, address(0), to, ids, values);
    }

    function send(address to, uint256 id, uint256 value) external {
        balanceOf[msg.sender][id] -= value;
        if (to != address(0)) balanceOf[to][id] += value;
        emit TransferSingle(msg.sender, msg.sender, to, id, value);
    }

    function supportsInterface(bytes4 id) external pure returns (bool) {
        return id == 0xd9b67a26 || id == 0x01ffc9a7;
    }
}

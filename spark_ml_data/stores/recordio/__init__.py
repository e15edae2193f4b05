"""RecordIO files of Paddle and MXNet: their containers, their payloads, and a store over many of them."""

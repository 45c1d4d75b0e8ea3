"""ABIs and signatures: parsing them, and decoding calls, events and errors. No ORM, no network."""

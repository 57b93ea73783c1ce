"""The advice as a whole: from a ward record and a protocol to an order that can be signed."""

"""The ward record, its checks, protocols, and the advice as a whole."""

"""`decision`: typed questions about a state, as Laya and xDecision answer them."""

"""Before a run: what in results/ is in its way, and what its config no longer lists."""

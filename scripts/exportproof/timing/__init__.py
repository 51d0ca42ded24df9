"""The one timer, the schedule of its processes, and the statistics of their samples."""

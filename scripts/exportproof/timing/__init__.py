"""The one timer, the schedule, statistics, memory and host facts."""

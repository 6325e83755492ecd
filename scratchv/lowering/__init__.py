"""From level to level: fusion, schedules, register tiles and the memory plan."""

"""The tools that the tasks in workflows/ call. This is activity code."""

"""What users write with: tools, tasks, agents and the model client. Runs in workflows."""

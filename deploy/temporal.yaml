# Temporal's dynamic configuration. Both settings only save time.

# A worker may run a step that it has just scheduled, with no trip through the task queue.
system.enableActivityEagerExecution:
  - value: true
# The default rate of 20 a second puts a floor of 50 ms under each turn of an agent.
history.transferProcessorMaxPollRPS:
  - value: 2000

# nexus run-batch workflows/word_problems.yaml -d results.db [dataset.path=gsm8k.jsonl]
batch_config:
  max_concurrent: 64

defaults:
  imports: [workflows.word_problems, activities.calculator]
  task: word_problem
  agent: tool_calling
  agent_config:
    system_prompt: >-
      Solve the word problem. Use the calculator for all arithmetic.
      End with a line of the form "Answer: NUMBER".
    tools: [calculate]
    max_turns: 30
  openai_clients:
    default:
      base_url: ${oc.env:OPENAI_BASE_URL,https://api.openai.com/v1}
      api_key: ${oc.env:OPENAI_API_KEY}
      model: ${oc.env:OPENAI_MODEL,gpt-5-mini}

dataset:
  path: word_problems.jsonl

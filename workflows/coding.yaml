# nexus run-batch workflows/coding.yaml -d results.db [dataset.path=HumanEval.jsonl]
batch_config:
  max_concurrent: 16

defaults:
  imports: [workflows.coding]
  task: coding
  agent: tool_calling
  agent_config:
    system_prompt: >-
      You are working in a sandbox with Python and no network. Edit solution.py, and try it before you finish.
      Hidden tests will then call the function in that file.
    tools: [bash, python, read_file, write_file]
    max_turns: 30
  runtime_provider:
    name: bubblewrap
    timeout: 30
  openai_clients:
    default:
      base_url: ${oc.env:OPENAI_BASE_URL,https://api.openai.com/v1}
      api_key: ${oc.env:OPENAI_API_KEY}
      model: ${oc.env:OPENAI_MODEL,gpt-5-mini}

dataset:
  path: coding.jsonl
  id_field: task_id

# Every entry whose `match` fits the model's name, in lower case, applies in order. The user's entries come last.

# Anthropic, "Preserved thinking": Fable and Mythos from 5.1, and Opus, Sonnet and Haiku from 5.5.
- match:
    - "*claude-fable-5[-.][1-9]"
    - "*claude-fable-5[-.][1-9][!0-9]*"
    - "*claude-mythos-5[-.][1-9]"
    - "*claude-mythos-5[-.][1-9][!0-9]*"
    - "*claude-*-5[-.][5-9]*"
    - "*claude-[fmosh]*[a-z]-[6-9]*"
    - "*claude-[fmosh]*-latest"
  binds_thinking: true

- match: ["*deepseek*", "*mistral*", "*magistral*", "*ministral*", "*codestral*", "*devstral*"]
  output_limit_field: max_tokens

- {match: "*claude*", cache_marks: cache_control}
- {match: ["*gpt-5.[6-9]*", "*gpt-[6-9]*"], cache_marks: prompt_cache_breakpoint}

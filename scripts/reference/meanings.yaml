# What each key means, where its model does not say. A key with no meaning stops `make docs`.
AgentDocument:
  id: Its name in commands and in other documents.
  name: Its name in titles.
  goal: What it works toward. Every model call and discovery's ranking get it.
  instructions: How it should work.
  status: A paused agent's slots are skipped.
  sources: For its discoveries that name none.
  model: By default, the stack's.
  budget: What it may spend on models.
ModelChoice:
  provider: "`openai` is any compatible server."
  name: The provider's name for it.
  url: The endpoint's base URL.
  api_key: "As `{secret: name}`."
  reasoning: How long it may think.
  price: By default, its list price.
Price:
  input: Dollars for a million tokens of prompt.
  output: Dollars for a million tokens of reply.
  cache_read: By default, as `input`.
  cache_write: By default, as `input`.
Budget:
  per_day: Tokens in a UTC day.
  per_month: Tokens in a UTC month.
  usd_per_run: Dollars over all of a run's attempts.
  usd_per_day: Dollars in a UTC day.
  usd_per_month: Dollars in a UTC month.
ActionDocument:
  id: Its name in commands.
  agent: The agent that owns it.
  type: The handler. Only `defaults` in rota.yaml can stand in for it.
  schedule: One string, or a block; `manual` has no slots. With none, the action counts as removed from its folder.
  title: For people to read.
  description: For people to read.
  priority: Orders its user's waiting runs. None, `normal` and `medium` are the same.
  notify: Channels that hear of trouble and of approvals.
Schedule:
  cron: Five fields, in quotes. Give exactly one of `cron`, `every` and `at`.
  every: An interval, such as `90m`.
  at: One time, or `manual`.
  timezone: An IANA zone; by default UTC.
  enabled: Whether it runs.
  jitter: The most that a start is put off.
  overlap_policy: What becomes of a slot while a run is active.
  start_at: No slot is before it.
  end_at: No slot is after it.
  input: Handed to each run.
  catch_up: Which slots run after an outage.
  catch_up_window: How far back `all` goes.
  timeout: For one stretch of execution.
  max_duration: For the whole run, with its waits.
  max_attempts: 1 means at most once.
  retry_delay: The wait before the first retry.
  pause_after_failures: Pause after this many failed runs in a row.
PoolDocument:
  id: Its name in an action's `pool`.
  description: For people to read.
Quota:
  max_actions: Past it, a create is refused. A project counts only its enabled actions.
  max_runs_per_day: Past it, slots, triggers and backfills are skipped until the next UTC day.
  min_interval: A schedule with a shorter one is refused, and an older action's slots that come too soon are skipped.
  max_tokens_per_day: Works as a budget does.
  max_usd_per_day: Works as a budget does.
  max_concurrent_runs: Past it, runs wait for a permit, as in a pool.
DocumentConfig:
  title: By default, the agent's name and the kind of document. The date is added.
  deliver: Channels; by default, the agent's.
AgentConfig:
  task: What the model is to do.
  tools: The built-in tools that it may call.
  mcp: MCP servers, by name.
  approval_timeout: How long a tool waits for approval.
McpServer:
  url: Its Streamable HTTP endpoint.
  headers: Sent with each request.
WatchConfig:
  url: The page.
  headers: Sent with the request.
  title: By default, the action's id and "has changed".
PromptConfig:
  prompt: What to ask.
DigestConfig:
  max_drafts: The most that are listed.
ReportConfig:
  period: How far back it looks, up to 366 days.
CleanupConfig:
  archive_after: Pending drafts this old are archived.
  delete_archived_after: Archived drafts this old are deleted, by a later run than the one that archived them.
  delete_documents_after: Documents this old are deleted.
  dry_run: Count what would change, and change nothing.
DiscoveryConfig:
  sources: By default the agent's, or else the stack's search.
  draft_type: Any short word. With a model, `company`, `person` and `job` are extracted from entries.
  max_drafts: The most that one run saves.
  min_score: The least that a draft must score.
  max_age: Older entries are left out, such as `7d`.
  include: Keep only entries with one of these words, phrases or domains, in any case or plural.
  exclude: Drop entries with one of these. It wins over `include`.
WebhookConfig:
  url: Where to POST. `{id}` is the action's id.
  headers: Extra headers, other than Rota's own and `Host`.
  signing_secret: Signs the request.
  poll: "`true`, or a block."
Poll:
  url: The status URL. `{reply.x}` is a field of the POST's reply.
  url_field: The reply's field that holds the status URL. By default `Location`, then {handlers.webhook.URL_FIELDS}.
  status_field: By default the first with a value of {handlers.webhook.STATUS_FIELDS}.
  success: By default {handlers.webhook.SUCCESS}.
  failure: By default {handlers.webhook.FAILURE}.
  interval: The gap between looks doubles from a second up to this.
  max_wait: The run fails if the workflow has not ended by then.
CommandConfig:
  run: A line for `/bin/sh` or for `SHELL` in `env`, or a list that meets no shell.
  env: Its variables, beside cron's few and the run's.
  cwd: Relative to the applied folder.
  stdin: By default, the run's input.
  user: The account to run as; by default the worker's. Only root can become another.
  aws_credentials: Whether it gets the worker's AWS keys and region.
LambdaConfig:
  arn: A function, a version or an alias.
StepFunctionsConfig:
  arn: A state machine.
Context:
  action_id: The action's id.
  user_id: The user whose action it is.
  run_id: The run's id.
  slot: The time that the run is for.
  attempt: Counts from 1.
  idempotency_key: The same in every attempt of this run, and in no other run.
  input: The schedule's input, with a trigger's over it. A child's is its item.
  events: Those that started the run, each with `id`, `body`, `headers` and `received_at`.
  agent: Its `id`, `name`, `goal`, `instructions` and `sources`; or None.
  deadline: When this stretch of execution will be killed.
  dry_run: True in a preview.
  log: A logger, whose lines are kept with all that the handler prints.

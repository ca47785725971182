// The shapes of what `bsfg console` answers, for the type checker alone.

type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "good" | "warn" | "bad" | "plain" | "accent";
type Standing = { tone: Tone; word: string };
type Part<T> = { shown: T[]; total: number };
type Command = { purpose: string; line: string };

type State = { status: Status; release: "first" | "current"; concerns: Concern[]; backlog: Backlog };

interface Status {
  zone: string;
  version: string;
  uptime_seconds: number;
  now_unix_ms: number;
  links: Link[];
  zones: Zone[];
  logs: Log[];
  holds: Hold[];
  connectors: Connector[];
  artifacts: { count: number; bytes: number; quota_bytes: number; unlisted: number; damaged: number };
  disk: { total_bytes: number; available_bytes: number } | null;
  evidence?: Evidence[];
}

interface Link {
  peer: string;
  kind: "peer" | "device";
  state: "up" | "stalled" | "paused" | "down";
  transport: string | null;
  last_error: string | null;
  waiting: number;
  incoming: number | null;
  last_progress_unix_ms: number | null;
  lag_seconds: number | null;
  quarantined: number;
}

interface Zone {
  zone: string;
  via: string | null;
  reachable: boolean | null;
  last_heard_unix_ms: number | null;
  waiting: number;
  trouble: string | null;
  stops: Stop[];
  version: string | null;
  backlog: number | null;
  alerts: string[];
}

interface Stop {
  stream: string | null;
  from: string;
  to: string;
  at: string;
  next: string | null;
  waiting: number;
  link_down: boolean;
}

type Hold = { stream: string; peer: string; flows: [string, string][]; waiting: number; cause: string | null };

interface Log {
  stream: string;
  outbox: string | null;
  first_offset: number;
  head_offset: number;
  bytes: number;
  fill_percent: number;
  seconds_left: number | null;
  duplicate_horizon_seconds: number | null;
  consumers: Consumer[];
}

interface Consumer {
  name: string;
  is_peer: boolean;
  unconfirmed: number;
  lag_seconds: number | null;
  filter?: string;
  leased: boolean;
}

interface Connector {
  name: string;
  kind: string;
  direction: string;
  state: string;
  facts: number;
  last_progress_unix_ms: number | null;
  last_error: string | null;
  notice: string | null;
  quarantined: number;
}

interface Evidence {
  zone: string;
  stream: string;
  role: "signs" | "trusts";
  key: string;
  proven: number;
  unproven: number;
  missing: number;
  waiting: number;
  tail_proven: boolean;
}

interface Concern {
  id: string;
  code: string;
  peer: string | null;
  message: string;
  since_unix_ms: number;
  standing: "alert" | "early" | "reported" | "acknowledged";
  is_grave: boolean;
  what_to_do: string;
  commands: Command[];
  acknowledgement: Command | null;
}

type Series = { peer: string; waiting: number; runs: [number, number][][] };
type Backlog = { series: Series[]; others: number };

interface Fact {
  message_id: string;
  from_zone: string;
  to_zone: string;
  stream: string;
  subject: string;
  predicate: string;
  object: string;
  object_chars_cut: number;
  correlation_id?: string;
  causation_id?: string;
  object_schema?: string;
  object_media_type?: string;
  labels?: Record<string, string>;
  artifacts?: string[];
  appended_by?: string;
  produced_at_unix_ms?: number;
  valid_for_ms?: number;
  expired?: boolean;
  redelivered?: boolean;
  proven?: boolean;
  late?: boolean;
  // From a log.
  outbox?: string | null;
  offset?: number;
  committed_at_unix_ms?: number;
  // From a trace, or the list of the unanswered.
  transport?: Copy[];
}

type Copy = { state: string; message: string; place: string; offset: number; committed_at_unix_ms?: number };

interface Step extends Fact {
  index: number;
  parent?: number;
  cause?: "missing" | "ambiguous" | "cycle" | "not_followed";
  unordered_with?: number;
}

type By = "message_id" | "correlation_id" | "subject";
type Verdict = "conflicting" | "rejected" | "unanswered" | "undecided" | "accepted";

interface Subject {
  subject: string;
  verdict: Verdict;
  destinations: { zone: string; outcomes: string[] }[];
  outcomes: Part<Fact>;
}

interface Story {
  value: string;
  by: By;
  also: By[];
  facts: Part<Step>;
  subjects: Part<Subject>;
  tally: [Verdict, number][];
  findings: Part<{ code: string; message: string }>;
  command: Command | null;
}

type RecentFacts = { facts: Fact[]; error: string | null };
type FactsPage = { facts: Fact[]; gaps: [number, number, string][]; older: number | null; command: Command | null };
type Unanswered = { facts: Part<Fact>; is_complete: boolean; command: Command | null };
type Quarantine = { groups: Part<QuarantineGroup>; commands: Command[] };

interface QuarantineGroup {
  stream: string;
  peer: string;
  connector: string;
  reason: string;
  remedy: string;
  facts: Part<{ id: string; message_id: string }>;
  command: Command | null;
}

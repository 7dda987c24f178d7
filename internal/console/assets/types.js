// The admin API's answers, as far as the console reads them. Times are RFC 3339 text.

/** @typedef {{from: string, id: string}} Ref */
/** @typedef {{name: string, founder: boolean, answers: boolean, problem?: string, unforwarded: number, lag: number, backlog: number, dead_letters: number}} ClusterMember */
/** @typedef {{recipient: string, member: string, reason: 'hash'|'setting'|'move', moving_to?: string, waiting_for?: string}} Home */
/** @typedef {{name: string, self: string, members: ClusterMember[], homes: Home[]}} ClusterStatus */
/** @typedef {{node: string, event: string, at: string, code?: string, reason?: string}} TrailEvent */

/**
 * @typedef {object} Envelope
 * @property {string} id
 * @property {string} from
 * @property {string} to
 * @property {number} size
 * @property {boolean} [last]
 * @property {string} [in_reply_to]
 * @property {string} [type]
 * @property {string} [content_type]
 * @property {string} [content_encoding]
 * @property {boolean} [idempotent]
 * @property {string} [expires]
 * @property {Record<string, string>} [properties]
 * @property {Record<string, string>} [cloudevent]
 * @property {string} [traceparent]
 * @property {string} [derived]
 * @property {string} [original]
 * @property {string} [subscription]
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} from
 * @property {string} to
 * @property {'stored'|'forwarded'|'delivered'|'failed'} state
 * @property {'queued'|'waiting'|'retrying'|'parked'|'dead'|'settled'} standing
 * @property {string} digest
 * @property {TrailEvent[]} trail
 * @property {string} [group]
 * @property {number} [sequence]
 * @property {string} [conversation]
 * @property {boolean} [overdue]
 * @property {string} [reply]
 * @property {Envelope} [envelope]
 * @property {string} [link]
 * @property {number} [failures]
 * @property {string} [next_attempt]
 */

/**
 * @typedef {object} Link
 * @property {string} name
 * @property {string} kind
 * @property {'up'|'down'|'paused'|'stopped'} health
 * @property {string} [since]
 * @property {string} [last_error]
 * @property {number} backlog
 * @property {string} [oldest]
 * @property {{delivered: number, forwarded: number, failed: number}} counts
 */

/**
 * @typedef {object} WayIn
 * @property {string} name
 * @property {string} kind
 * @property {{accepted: number, refused: number}} counts
 * @property {string} [last_accepted]
 * @property {string} [last_refused]
 * @property {string} [last_error]
 */

/**
 * @typedef {object} Summary
 * @property {'front'|'home'} [half]
 * @property {string} node
 * @property {string} time
 * @property {boolean} open
 * @property {string} [problem]
 * @property {{setting: string, fault: string, replaced?: boolean}[]} [invalid_certificates]
 * @property {number} headroom
 * @property {number} dead_letters
 * @property {number} held_groups
 * @property {number} failing
 * @property {{from: string, id: string, error: string}[]} most_tried
 * @property {number} gaps
 * @property {boolean} [partial]
 */

/** @typedef {{from: string, to: string, group: string, since: string, first?: Message}} Group */
/** @typedef {Group & {parked: number}} HeldGroup */
/** @typedef {Group & {missing: number, waiting: number, timed_out: boolean}} Gap */

/** @typedef {{to: string, idempotent: string, duplicate_window: number, wait: string, quota: number, usage: number}} Terms */

/**
 * @typedef {object} Party
 * @property {string} name
 * @property {string[]} may_send_to
 * @property {string[]} may_read
 * @property {string} [link]
 * @property {Terms[]} terms
 * @property {{tokens: number, certificates: number, subjects: number}} credentials
 */

/**
 * @typedef {object} Subscription
 * @property {string} party
 * @property {string} name
 * @property {string} recipient
 * @property {string} filter
 * @property {number} version
 * @property {string} state
 * @property {boolean} paused
 * @property {string} [reason]
 * @property {number} copied
 * @property {number} backlog
 * @property {{count: number}} filter_failures
 * @property {{count: number}} over_quota
 * @property {{mailbox?: string, webhook?: {url: string}, kafka?: {topic: string}}} consumer
 * @property {{last_error?: string, health: string}[]} consumers
 */

/** @typedef {{at: string, actor: string, action: string, link?: string, subscription?: string, from?: string, to?: string, id?: string, group?: string, detail?: string}} LoggedAction */
/** @typedef {{done: number, refused: (Ref & {detail: string})[]}} BulkResult */

/**
 * @template T
 * @typedef {{items: T[], next: string}} Page
 */

/**
 * What a page of the console draws into. The signal fires when the operator leaves it.
 * @typedef {{root: HTMLElement, params: URLSearchParams, signal: AbortSignal}} View
 */

export {};

# The admin listener. It is served merged with shared.yaml.
info:
  title: Relay admin API
  version: "1"
  description: "See what is stuck on a node, and mend it. Without admin.token it asks for no credentials."
security: [{bearer: []}, {basic: []}, {}]
paths:
  /:
    get:
      operationId: openConsole
      tags: [console]
      summary: Open the console
      security: []
      responses:
        "200": {description: "The page, which asks for the token itself.", content: {text/html: {}}}
        default: {$ref: "#/components/responses/Problem"}
  "/console/{file}":
    get:
      operationId: getConsoleFile
      tags: [console]
      summary: Load a script or style of the console
      security: []
      parameters: [{name: file, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: The file., content: {"*/*": {}}}
        default: {$ref: "#/components/responses/Problem"}
  /healthz:
    get:
      operationId: checkHealth
      tags: [node]
      summary: See that the process runs
      security: []
      responses:
        "200":
          description: It does.
          content: {application/json: {schema: {type: object, required: [status], properties: {status: {type: string}}}}}
        default: {$ref: "#/components/responses/Problem"}
  /readyz:
    get:
      operationId: checkReadiness
      tags: [node]
      summary: See that the journal can accept
      security: []
      responses:
        "200":
          description: "It can, whatever the links do."
          content: {application/json: {schema: {type: object, required: [status], properties: {status: {type: string}}}}}
        default: {$ref: "#/components/responses/Problem"}
  /metrics:
    get:
      operationId: getMetrics
      tags: [node]
      summary: Scrape the metrics
      responses:
        "200": {description: Prometheus's text format., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Problem"}
  /openapi.json:
    get:
      operationId: describe
      tags: [node]
      summary: Describe this listener
      security: []
      responses:
        "200": {$ref: "#/components/responses/Document"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/summary:
    get:
      operationId: getSummary
      tags: [node]
      summary: See how much waits for an operator
      responses:
        "200": {description: The summary., content: {application/json: {schema: {$ref: "#/components/schemas/Summary"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/reload:
    post:
      operationId: reload
      tags: [node]
      summary: "Read the configuration again, whole or not at all"
      responses:
        "200":
          description: "What changed, by key."
          content:
            application/json:
              schema:
                type: object
                required: [added, changed, removed, warnings]
                properties:
                  added: {type: array, items: {type: string}}
                  changed: {type: array, items: {type: string}}
                  removed: {type: array, items: {type: string}}
                  warnings: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/backup:
    post:
      operationId: backUp
      tags: [node]
      summary: Stream a backup
      responses:
        "200": {description: The backup. One that fails later breaks the connection., content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/parties:
    get:
      operationId: listParties
      tags: [node]
      summary: List the parties and their terms
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/After"}]
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Party"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/actions:
    get:
      operationId: listActions
      tags: [node]
      summary: "List what operators have done, the latest first"
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/After"}]
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Action"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/ways-in:
    get:
      operationId: listWaysIn
      tags: [links]
      summary: "List the parties, peers and sources with their counts"
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/WayIn"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/links:
    get:
      operationId: listLinks
      tags: [links]
      summary: List the links and sources
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Link"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/links/{kind}/{name}/pause":
    post:
      operationId: pauseLink
      tags: [links]
      summary: Have a link or source wait
      parameters: [{name: kind, in: path, required: true, schema: {type: string}}, {name: name, in: path, required: true, schema: {type: string}}]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/links/{kind}/{name}/resume":
    post:
      operationId: resumeLink
      tags: [links]
      summary: End a pause or a stop
      parameters: [{name: kind, in: path, required: true, schema: {type: string}}, {name: name, in: path, required: true, schema: {type: string}}]
      requestBody: {required: false, content: {application/json: {schema: {$ref: "#/components/schemas/Position"}}}}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/messages:
    get:
      operationId: searchMessages
      tags: [messages]
      summary: Search the messages whose ids are remembered
      parameters:
        - {name: id, in: query, schema: {type: string}, description: "A * stands for any run of characters."}
        - {name: from, in: query, schema: {type: string}}
        - {name: to, in: query, schema: {type: string}}
        - {name: party, in: query, schema: {type: string}, description: The sender or the recipient.}
        - {name: group, in: query, schema: {type: string}}
        - {name: conversation, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/State"}
        - {name: standing, in: query, schema: {$ref: "#/components/schemas/Standing"}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: until, in: query, schema: {type: string, format: date-time}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [messages, next]
                properties:
                  messages: {type: array, items: {$ref: "#/components/schemas/Detail"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/messages/{from}/{id}":
    get:
      operationId: inspectMessage
      tags: [messages]
      summary: Show a message
      parameters: [{$ref: "#/components/parameters/Sender"}, {$ref: "#/components/parameters/ID"}]
      responses:
        "200": {description: "Its status, standing and envelope.", content: {application/json: {schema: {$ref: "#/components/schemas/Detail"}}}}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/messages/{from}/{id}/payload":
    get:
      operationId: getPayload
      tags: [messages]
      summary: Download a payload that is still kept
      parameters: [{$ref: "#/components/parameters/Sender"}, {$ref: "#/components/parameters/ID"}, {$ref: "#/components/parameters/Range"}]
      responses:
        "200": {$ref: "#/components/responses/Payload"}
        "206": {$ref: "#/components/responses/Payload"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/messages/{from}/{id}/receipt":
    get:
      operationId: getSignedReceipt
      tags: [messages]
      summary: Download a message's latest signed receipt
      parameters:
        - {$ref: "#/components/parameters/Sender"}
        - {$ref: "#/components/parameters/ID"}
        - {name: role, in: query, schema: {type: string, enum: [received, issued]}}
      responses:
        "200": {description: The receipt as it crossed the wire., content: {"*/*": {}}}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/messages/{from}/{id}/retry":
    post:
      operationId: retry
      tags: [messages]
      summary: Try a dead letter or a retrying message now
      parameters: [{$ref: "#/components/parameters/Sender"}, {$ref: "#/components/parameters/ID"}]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/messages/{from}/{id}/discard":
    post:
      operationId: discard
      tags: [messages]
      summary: Delete an unsettled message for good
      parameters: [{$ref: "#/components/parameters/Sender"}, {$ref: "#/components/parameters/ID"}]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/messages/{from}/{id}/replay":
    post:
      operationId: replay
      tags: [messages]
      summary: Deliver a settled message once more
      parameters: [{$ref: "#/components/parameters/Sender"}, {$ref: "#/components/parameters/ID"}]
      responses:
        "202": {description: The new message's receipt., content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/replay:
    post:
      operationId: replayRange
      tags: [messages]
      summary: Replay what was stored for a recipient in some time
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [to, since, until]
              properties:
                to: {type: string}
                from: {type: string}
                since: {type: string, format: date-time}
                until: {type: string, format: date-time}
                key: {$ref: "#/components/schemas/ReplayKey"}
      responses:
        "202":
          description: The replays are on disk.
          content: {application/json: {schema: {type: object, required: [replayed], properties: {replayed: {type: integer}}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/bulk/retry:
    post:
      operationId: retryMany
      tags: [messages]
      summary: Retry many messages
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Bulk"}}}}
      responses:
        "200": {description: One refusal does not stop the rest., content: {application/json: {schema: {$ref: "#/components/schemas/BulkResult"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/bulk/discard:
    post:
      operationId: discardMany
      tags: [messages]
      summary: Discard many messages
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Bulk"}}}}
      responses:
        "200": {description: One refusal does not stop the rest., content: {application/json: {schema: {$ref: "#/components/schemas/BulkResult"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/bulk/replay:
    post:
      operationId: replayMany
      tags: [messages]
      summary: Replay many messages
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Bulk"}}}}
      responses:
        "200": {description: One refusal does not stop the rest., content: {application/json: {schema: {$ref: "#/components/schemas/BulkResult"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/dead-letters:
    get:
      operationId: listDeadLetters
      tags: [messages]
      summary: List the dead letters
      parameters:
        - {name: from, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Detail"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/receipts:
    get:
      operationId: listSignedReceipts
      tags: [messages]
      summary: List the signed receipts
      parameters:
        - {name: from, in: query, schema: {type: string}}
        - {name: id, in: query, schema: {type: string}, description: Needs from.}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/SignedReceipt"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/held-groups:
    get:
      operationId: listHeldGroups
      tags: [groups]
      summary: List the groups that wait behind a message
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/After"}]
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/HeldGroup"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/gaps:
    get:
      operationId: listGaps
      tags: [groups]
      summary: List the groups that wait for a number
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/After"}]
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Gap"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/gaps/skip:
    post:
      operationId: skipGap
      tags: [groups]
      summary: Give up the numbers that a group waits for
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - {$ref: "#/components/schemas/Group"}
                - {type: object, properties: {missing: {type: integer, description: Keeps a repeated request from skipping a later gap.}}}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/cluster:
    get:
      operationId: getCluster
      tags: [cluster]
      summary: "See the members, their lag, and the recipients' homes"
      description: A member also serves all other paths under /front, where they are about its front and not its home.
      parameters:
        - {name: recipient, in: query, schema: {type: string}, description: List only this recipient's home.}
      responses:
        "200": {description: The cluster., content: {application/json: {schema: {$ref: "#/components/schemas/Cluster"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/cluster/move:
    post:
      operationId: moveRecipient
      tags: [cluster]
      summary: Give a recipient another home
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [recipient, member], properties: {recipient: {type: string}, member: {type: string}}}
      responses:
        "200": {description: It is there., content: {application/json: {schema: {$ref: "#/components/schemas/Home"}}}}
        "202": {description: It is on its way. Repeat the request to wait on., content: {application/json: {schema: {$ref: "#/components/schemas/Home"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/cluster/rebuild:
    post:
      operationId: rebuildHome
      tags: [cluster]
      summary: Have this member's stopped home read all that Kafka still holds
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/admin/subscriptions:
    get:
      operationId: listSubscriptions
      tags: [subscriptions]
      summary: List every party's subscriptions
      parameters:
        - {name: party, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200": {description: One page., content: {application/json: {schema: {$ref: "#/components/schemas/Subscriptions"}}}}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/subscriptions/{party}/{name}":
    parameters: [{name: party, in: path, required: true, schema: {type: string}}, {name: name, in: path, required: true, schema: {type: string}}]
    get:
      operationId: getSubscription
      tags: [subscriptions]
      summary: Show a subscription
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: putSubscription
      tags: [subscriptions]
      summary: Create or replace a subscription
      parameters: [{$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IfNoneMatch"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Definition"}}}}
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        "201": {$ref: "#/components/responses/Subscription"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteSubscription
      tags: [subscriptions]
      summary: End a subscription
      parameters: [{$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/Waiting"}]
      responses:
        "200": {description: It has ended., content: {application/json: {schema: {$ref: "#/components/schemas/Deletion"}}}}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/subscriptions/{party}/{name}/pause":
    parameters: [{name: party, in: path, required: true, schema: {type: string}}, {name: name, in: path, required: true, schema: {type: string}}]
    post:
      operationId: pauseSubscription
      tags: [subscriptions]
      summary: Let its copies wait
      parameters: [{$ref: "#/components/parameters/IfMatch"}]
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/subscriptions/{party}/{name}/resume":
    parameters: [{name: party, in: path, required: true, schema: {type: string}}, {name: name, in: path, required: true, schema: {type: string}}]
    post:
      operationId: resumeSubscription
      tags: [subscriptions]
      summary: Deliver its copies again
      parameters: [{$ref: "#/components/parameters/IfMatch"}]
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/admin/subscriptions/{party}/{name}/dry-run":
    parameters: [{name: party, in: path, required: true, schema: {type: string}}, {name: name, in: path, required: true, schema: {type: string}}]
    post:
      operationId: tryFilter
      tags: [subscriptions]
      summary: Try a filter on the messages that are kept
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/After"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Definition"}}}}
      responses:
        "200": {description: What it would match., content: {application/json: {schema: {$ref: "#/components/schemas/DryRun"}}}}
        default: {$ref: "#/components/responses/Problem"}
components:
  parameters:
    Sender: {name: from, in: path, required: true, schema: {type: string}}
    ID: {name: id, in: path, required: true, schema: {type: string}}
  responses: {Done: {description: The action is on disk.}}
  schemas:
    Summary:
      type: object
      required: [node, store_id, time, open, headroom, dead_letters, held_groups, gaps, failing, most_tried]
      properties:
        node: {type: string}
        store_id: {type: string}
        time: {type: string, format: date-time}
        open: {type: boolean}
        half: {type: string, description: "At a member of a cluster: home, or front under /front/."}
        problem: {type: string, description: Why the node cannot accept.}
        headroom: {type: integer, format: int64, description: Free bytes above min_free.}
        dead_letters: {type: integer}
        held_groups: {type: integer}
        gaps: {type: integer}
        failing: {type: integer, description: "Messages that have had attempts without success, and are still tried."}
        most_tried:
          type: array
          description: Up to 12 of those, and 3 of one sender.
          items:
            type: object
            required: [from, id, to, link, attempts, error]
            properties:
              from: {type: string}
              id: {type: string}
              to: {type: string}
              link: {type: string}
              attempts: {type: integer}
              error: {type: string}
        oldest_hold: {type: string, format: date-time}
        oldest_gap: {type: string, format: date-time}
        invalid_certificates:
          type: array
          description: The certificates in force that are outside their dates.
          items:
            type: object
            required: [setting, fault]
            properties:
              setting: {type: string}
              fault: {type: string}
              replaced: {type: boolean, description: Another of its list is valid.}
        partial: {type: boolean, description: "There were too many holds, gaps or failing messages to look at them all."}
    Cluster:
      type: object
      required: [name, self, members, homes]
      properties:
        name: {type: string}
        self: {type: string, description: The member that was asked.}
        members: {type: array, items: {$ref: "#/components/schemas/Member"}}
        homes: {type: array, items: {$ref: "#/components/schemas/Home"}}
    Member:
      type: object
      required: [name, url, founder, answers, unforwarded, lag, backlog, dead_letters]
      properties:
        name: {type: string}
        url: {type: string}
        founder: {type: boolean}
        answers: {type: boolean, description: "If not, the figures are 0."}
        problem: {type: string}
        unforwarded: {type: integer, description: What its front has accepted and Kafka lacks.}
        lag: {type: integer, description: "The records that its home has yet to read, with the markers of transactions."}
        backlog: {type: integer, description: What its home has queued.}
        dead_letters: {type: integer}
    Home:
      type: object
      required: [recipient, member, reason]
      properties:
        recipient: {type: string}
        member: {type: string, description: "During a move, the old home."}
        reason: {type: string, description: "hash, setting or move."}
        moving_to: {type: string}
        waiting_for: {type: string, description: What holds the move up.}
    Party:
      type: object
      required: [name, may_send_to, may_read, credentials, terms]
      properties:
        name: {type: string}
        may_send_to: {type: array, items: {type: string}}
        may_read: {type: array, items: {type: string}}
        link: {type: string}
        credentials:
          type: object
          required: [tokens, certificates, subjects]
          properties:
            tokens: {type: integer}
            certificates: {type: integer}
            subjects: {type: integer}
        terms:
          type: array
          items:
            type: object
            required: [to, idempotent, duplicate_window, wait, quota, usage]
            properties:
              to: {type: string}
              idempotent: {type: string, enum: [perMessage, "true", "false"]}
              duplicate_window: {type: number, description: In seconds.}
              wait: {type: string}
              quota: {type: integer}
              usage: {type: integer}
    Action:
      type: object
      required: [number, at, actor, action]
      properties:
        number: {type: integer}
        at: {type: string, format: date-time}
        actor: {type: string}
        action: {type: string}
        link: {type: string}
        from: {type: string}
        to: {type: string}
        id: {type: string}
        group: {type: string}
        subscription: {type: string, description: "Its party, a slash, and its name."}
        detail: {type: string}
    WayIn:
      type: object
      required: [name, kind, counts]
      properties:
        name: {type: string, description: "The kind, a slash, and the name."}
        kind: {type: string, enum: [party, peer, source]}
        counts:
          type: object
          description: Since the node started.
          required: [accepted, bytes, duplicates, refused]
          properties:
            accepted: {type: integer}
            bytes: {type: integer}
            duplicates: {type: integer}
            refused: {type: integer}
        last_accepted: {type: string, format: date-time}
        last_refused: {type: string, format: date-time}
        last_error: {type: string}
    Link:
      type: object
      required: [name, kind, health, backlog, counts]
      properties:
        name: {type: string, description: "The kind, a slash, and the name."}
        kind: {type: string, description: "mailbox, webhook, as4, kafka, peer or source."}
        health: {$ref: "#/components/schemas/Health"}
        since: {type: string, format: date-time}
        last_error: {type: string}
        backlog: {type: integer, description: The unsettled messages in its queue.}
        oldest: {type: string, format: date-time, description: When the first of them was stored.}
        confirmed: {type: integer, description: The queue number that Kafka or the peer has confirmed.}
        last: {type: integer, description: The last queue number.}
        deferred:
          type: array
          description: What a source has left in Kafka for recipients without room, the oldest first.
          items:
            type: object
            required: [to, records, oldest]
            properties:
              to: {type: string}
              records: {type: integer}
              oldest: {type: string, format: date-time, description: The timestamp of the first record.}
              expires: {type: string, format: date-time, description: When the topic's retention ends for it.}
        counts:
          type: object
          description: Since the node started.
          required: [accepted, delivered, forwarded, bytes, failed]
          properties:
            accepted: {type: integer}
            delivered: {type: integer}
            forwarded: {type: integer}
            bytes: {type: integer}
            failed: {type: integer}
    Position:
      type: object
      description: Where a paused Kafka link or source goes on.
      properties:
        after: {type: integer, description: "For a Kafka link, the queue number to go on after."}
        edge: {type: string, enum: [earliest, latest], description: For a source.}
        offsets: {type: object, additionalProperties: {type: integer}, description: "For a source, by partition."}
    Standing: {type: string, enum: [queued, waiting, retrying, parked, dead, settled]}
    Detail:
      allOf:
        - {$ref: "#/components/schemas/Status"}
        - type: object
          required: [standing]
          properties:
            standing: {$ref: "#/components/schemas/Standing"}
            conversation: {type: string}
            link: {type: string}
            envelope: {$ref: "#/components/schemas/Envelope"}
            queue: {type: string}
            number: {type: integer}
            position: {type: integer}
            failures: {type: integer}
            next_attempt: {type: string, format: date-time}
    ReplayKey: {type: string, description: A request that is repeated with the same key replays nothing twice.}
    Bulk:
      type: object
      required: [messages]
      properties:
        messages: {type: array, items: {$ref: "#/components/schemas/Ref"}, minItems: 1, maxItems: 1000}
        key: {$ref: "#/components/schemas/ReplayKey"}
    BulkResult:
      type: object
      required: [done, refused]
      properties:
        done: {type: integer}
        refused:
          type: array
          items:
            allOf:
              - {$ref: "#/components/schemas/Ref"}
              - {type: object, required: [code, detail], properties: {code: {type: string}, detail: {type: string}}}
    SignedReceipt:
      allOf:
        - {$ref: "#/components/schemas/Ref"}
        - type: object
          required: [role, party, at, content_type, body_base64]
          properties:
            role: {type: string, enum: [received, issued]}
            party: {type: string}
            at: {type: string, format: date-time}
            content_type: {type: string}
            body_base64: {type: string, contentEncoding: base64}
    Group: {type: object, required: [from, to, group], properties: {from: {type: string}, to: {type: string}, group: {type: string}}}
    HeldGroup:
      allOf:
        - {$ref: "#/components/schemas/Group"}
        - type: object
          required: [since, parked]
          properties:
            since: {type: string, format: date-time}
            parked: {type: integer}
            first: {$ref: "#/components/schemas/Detail"}
    Gap:
      allOf:
        - {$ref: "#/components/schemas/Group"}
        - type: object
          required: [missing, waiting, since, timed_out]
          properties:
            missing: {type: integer, description: The first number that has not come.}
            waiting: {type: integer}
            since: {type: string, format: date-time}
            timed_out: {type: boolean}
            first: {$ref: "#/components/schemas/Detail"}

# The partner listener. It is served merged with shared.yaml.
info:
  title: Relay partner API
  version: "1"
  description: "Send messages, see what became of them, and read mailboxes. An open node asks for no credentials."
security: [{bearer: []}, {basic: []}, {certificate: []}, {}]
paths:
  "/v1/to/{recipient}":
    post:
      operationId: send
      tags: [messages]
      summary: Send one message
      description: "Headers named Relay-Property-NAME and ce-NAME travel with it. Without an answer, send it again with the same id."
      parameters:
        - {name: recipient, in: path, required: true, schema: {type: string}}
        - {name: Idempotency-Key, in: header, schema: {type: string}, description: The id. A retry is recognised only by it.}
        - {name: Relay-Group, in: header, schema: {type: string}, description: The unit of order.}
        - {name: Relay-Sequence, in: header, schema: {type: integer, minimum: 1}, description: The message's number in its group.}
        - {name: Relay-Last, in: header, schema: {type: boolean}, description: Closes a numbered group.}
        - {name: Relay-Type, in: header, schema: {type: string}}
        - {name: Relay-Conversation, in: header, schema: {type: string}}
        - {name: Relay-In-Reply-To, in: header, schema: {type: string}, description: The id of the message that this one answers.}
        - {name: Relay-Idempotent, in: header, schema: {type: boolean}, description: Handling it twice does no harm.}
        - {name: Relay-Expires, in: header, schema: {type: string}, description: "An RFC 3339 time, an HTTP date, or a duration such as 12h."}
        - {name: id, in: query, schema: {type: string}, description: Instead of Idempotency-Key.}
        - {name: group, in: query, schema: {type: string}}
        - {name: sequence, in: query, schema: {type: integer, minimum: 1}}
        - {name: type, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/From"}
        - {$ref: "#/components/parameters/Wait"}
        - {$ref: "#/components/parameters/WaitTimeout"}
        - {$ref: "#/components/parameters/ContentDigest"}
        - {$ref: "#/components/parameters/TraceParent"}
        - {$ref: "#/components/parameters/TraceState"}
      requestBody: {description: "The payload, byte for byte.", content: {application/octet-stream: {}, "*/*": {}}}
      responses:
        "202":
          description: "The message is on disk. After a wait, the answer is its status: read state."
          content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Receipt"}, {$ref: "#/components/schemas/Status"}]}}}
        "200": {description: "The reply that was waited for, with its envelope in headers.", content: {"*/*": {}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/batch:
    post:
      operationId: sendBatch
      tags: [messages]
      summary: "Send many messages, all or none"
      description: "A JSON array, or JSON Lines, of up to 16 MiB. It cannot wait for a reply."
      parameters:
        - {name: Idempotency-Key, in: header, schema: {type: string}, description: "Names the batch, and stands in for missing ids."}
        - {$ref: "#/components/parameters/From"}
        - {$ref: "#/components/parameters/Wait"}
        - {$ref: "#/components/parameters/WaitTimeout"}
        - {$ref: "#/components/parameters/ContentDigest"}
        - {$ref: "#/components/parameters/TraceParent"}
        - {$ref: "#/components/parameters/TraceState"}
      requestBody:
        required: true
        content:
          application/json: {schema: {type: array, items: {$ref: "#/components/schemas/BatchMessage"}, maxItems: 10000}}
          application/jsonl: {}
      responses:
        "202":
          description: All are on disk.
          content:
            application/json:
              schema: {type: object, required: [receipts], properties: {receipts: {type: array, items: {$ref: "#/components/schemas/Receipt"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/messages:
    get:
      operationId: listMessages
      tags: [messages]
      summary: List your messages
      parameters:
        - {$ref: "#/components/parameters/State"}
        - {name: group, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [messages, next]
                properties:
                  messages: {type: array, items: {$ref: "#/components/schemas/Status"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/messages/{id}":
    get:
      operationId: getMessage
      tags: [messages]
      summary: See what became of a message
      parameters: [{name: id, in: path, required: true, schema: {type: string}}, {$ref: "#/components/parameters/From"}]
      responses:
        "200": {description: Its status and trail., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/mailboxes/{name}/pull":
    post:
      operationId: pull
      tags: [mailboxes]
      summary: Take messages on a lease
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}, description: The recipient whose mailbox it is.}
        - {name: max, in: query, schema: {type: integer, minimum: 1, default: 100}, description: "At most 1,000."}
        - {name: wait, in: query, schema: {type: string}, description: "How long to wait for the first, such as 30s. At most 5m."}
        - {name: lease, in: query, schema: {type: string}, description: How long they are yours. At most 12h.}
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: The lease. What is not acknowledged in time comes again.
          content: {application/json: {schema: {$ref: "#/components/schemas/Lease"}}}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/mailboxes/{name}/ack":
    post:
      operationId: acknowledge
      tags: [mailboxes]
      summary: Settle a lease
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}, description: The recipient whose mailbox it is.}
        - {$ref: "#/components/parameters/From"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [lease]
              properties:
                lease: {type: string}
                refuse:
                  type: array
                  items: {allOf: [{$ref: "#/components/schemas/Ref"}, {type: object, properties: {reason: {type: string}}}]}
                  description: These become dead letters.
                later:
                  type: array
                  items:
                    allOf:
                      - {$ref: "#/components/schemas/Ref"}
                      - type: object
                        properties:
                          after: {type: string, description: "As in 5m, up to 24h. The default is the route's retry interval."}
                          reason: {type: string}
                  description: These come again later, and hold their groups until then.
      responses:
        "200":
          description: It is on disk. A repeat gets the same answer.
          content:
            application/json:
              schema:
                type: object
                required: [delivered, failed, held]
                properties:
                  delivered: {type: integer}
                  failed: {type: integer}
                  held: {type: integer, description: "Followers of a refused or handed-back message, which will come again."}
                  later: {type: integer, description: "Messages that were handed back, if any were."}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/mailboxes/{name}/extend":
    post:
      operationId: extendLease
      tags: [mailboxes]
      summary: Keep a lease for longer
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}, description: The recipient whose mailbox it is.}
        - {$ref: "#/components/parameters/From"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [lease]
              properties:
                lease: {type: string}
                for: {type: string, description: "How long from now, as in 2m. The default is the route's lease. No lease outlasts its pull by more than 12h."}
      responses:
        "200":
          description: It is on disk.
          content:
            application/json:
              schema:
                type: object
                required: [lease, lease_expires]
                properties:
                  lease: {type: string}
                  lease_expires: {type: string, format: date-time}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/mailboxes/{name}/leases/{lease}/{number}":
    get:
      operationId: getLeasedPayload
      tags: [mailboxes]
      summary: Download the payload at a body_url
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}, description: The recipient whose mailbox it is.}
        - {name: lease, in: path, required: true, schema: {type: string}}
        - {name: number, in: path, required: true, schema: {type: integer}}
        - {$ref: "#/components/parameters/Range"}
        - {$ref: "#/components/parameters/From"}
      responses:
        "200": {$ref: "#/components/responses/Payload"}
        "206": {$ref: "#/components/responses/Payload"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/subscriptions:
    get:
      operationId: listSubscriptions
      tags: [subscriptions]
      summary: List your subscriptions
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/After"}, {$ref: "#/components/parameters/From"}]
      responses:
        "200": {description: One page., content: {application/json: {schema: {$ref: "#/components/schemas/Subscriptions"}}}}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/subscriptions/{name}":
    parameters: [{name: name, in: path, required: true, schema: {type: string}}, {$ref: "#/components/parameters/From"}]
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
  "/v1/subscriptions/{name}/pause":
    parameters: [{name: name, in: path, required: true, schema: {type: string}}, {$ref: "#/components/parameters/From"}]
    post:
      operationId: pauseSubscription
      tags: [subscriptions]
      summary: Let its copies wait
      parameters: [{$ref: "#/components/parameters/IfMatch"}]
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/subscriptions/{name}/resume":
    parameters: [{name: name, in: path, required: true, schema: {type: string}}, {$ref: "#/components/parameters/From"}]
    post:
      operationId: resumeSubscription
      tags: [subscriptions]
      summary: Deliver its copies again
      parameters: [{$ref: "#/components/parameters/IfMatch"}]
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        default: {$ref: "#/components/responses/Problem"}
  "/v1/subscriptions/{name}/dry-run":
    parameters: [{name: name, in: path, required: true, schema: {type: string}}, {$ref: "#/components/parameters/From"}]
    post:
      operationId: tryFilter
      tags: [subscriptions]
      summary: Try a filter on the messages that are kept
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/After"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Definition"}}}}
      responses:
        "200": {description: What it would match., content: {application/json: {schema: {$ref: "#/components/schemas/DryRun"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /as4:
    post:
      operationId: exchangeAS4
      tags: [peers]
      summary: Send an AS4 message or signal
      description: Only on a node with AS4 partners, whose agreements say how a message proves its sender.
      requestBody: {required: true, content: {multipart/related: {}, application/soap+xml: {}}}
      responses:
        default: {description: "An ebMS receipt or error, or no body.", content: {"*/*": {}}}
  "/hop/v1/{operation}":
    post:
      operationId: hop
      tags: [peers]
      summary: Speak the hop protocol as a peer
      description: "Only on a node with peers, unless they have a listener of their own. docs/protocol.md gives the wire format."
      parameters: [{name: operation, in: path, required: true, schema: {type: string, enum: [negotiate, push, pull, exchange, report]}}]
      requestBody: {required: true, content: {application/vnd.relay.hop: {}}}
      responses:
        "200": {description: The operation's answer., content: {application/vnd.relay.hop: {}}}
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
components:
  securitySchemes: {certificate: {type: mutualTLS}}
  parameters:
    From:
      name: Relay-From
      in: header
      schema: {type: string}
      description: "On an open node, who is calling. Otherwise it must be whoever authenticated."
    Wait:
      name: Relay-Wait
      in: header
      schema: {type: string, enum: [stored, forwarded, delivered, reply]}
      description: When to answer. The agreement gives the default.
    WaitTimeout: {name: Relay-Wait-Timeout, in: header, schema: {type: string}, description: "30s by default, and at most 5m."}
    ContentDigest: {name: Content-Digest, in: header, schema: {type: string}, description: "The body's sha-256 or sha-512, as in RFC 9530."}
    TraceParent: {name: traceparent, in: header, schema: {type: string}, description: Passed on if valid.}
    TraceState: {name: tracestate, in: header, schema: {type: string}}
  schemas:
    BatchMessage:
      type: object
      required: [to]
      properties:
        to: {type: [string, number]}
        body: {description: A string is its text. Any other value is its JSON as written.}
        body_base64: {type: string, contentEncoding: base64, description: Instead of body.}
        id: {type: [string, number]}
        group: {type: [string, number]}
        sequence: {type: [string, number]}
        last: {type: boolean}
        conversation: {type: [string, number]}
        in_reply_to: {type: [string, number]}
        type: {type: string}
        content_type: {type: string}
        content_encoding: {type: string}
        idempotent: {type: boolean}
        expires: {type: string}
        properties: {type: object, additionalProperties: {type: [string, number]}}
        cloudevent: {type: object, additionalProperties: {type: string}}
        from: {type: string, description: Must be the caller.}
    Lease:
      type: object
      required: [lease, lease_expires, messages]
      properties:
        lease: {type: string, description: "Empty without messages, and then it needs no ack."}
        lease_expires: {type: [string, "null"], format: date-time}
        messages: {type: array, items: {$ref: "#/components/schemas/LeasedMessage"}}
    LeasedMessage:
      allOf:
        - {$ref: "#/components/schemas/Envelope"}
        - type: object
          required: [stored_at, attempt]
          properties:
            stored_at: {type: string, format: date-time}
            attempt: {type: integer}
            body_base64: {type: string, contentEncoding: base64}
            body_url: {type: string, description: "Instead of body_base64 for a large payload: a path on this listener."}

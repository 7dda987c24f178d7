# What the documents of both listeners have in common.
openapi: "3.1.0"
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: "The name is the party's, or admin, and the password its token."}
  parameters:
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, default: 100}, description: "At most 1,000."}
    After: {name: after, in: query, schema: {type: string}, description: The next of the previous page.}
    State: {name: state, in: query, schema: {type: string, enum: [stored, forwarded, delivered, failed, overdue]}}
    Range: {name: Range, in: header, schema: {type: string}, description: One range of bytes.}
    IfMatch: {name: If-Match, in: header, schema: {type: string}, description: Refuses the change with 412 unless the subscription has this ETag.}
    IfNoneMatch:
      name: If-None-Match
      in: header
      schema: {type: string}
      description: "With *, refuses the change with 412 if the subscription exists."
    Waiting: {name: waiting, in: query, schema: {type: string, enum: [deliver, discard]}, description: What becomes of the copies that wait.}
  responses:
    Problem:
      description: An RFC 9457 problem. 429 and 503 come with Retry-After.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Payload: {description: "The payload, or the range of it, byte for byte.", content: {"*/*": {}}}
    Document: {description: This document., content: {application/json: {schema: {type: object}}}}
    Subscription:
      description: The subscription.
      content: {application/json: {schema: {$ref: "#/components/schemas/Subscription"}}}
      headers: {ETag: {required: true, schema: {type: string}}}
  schemas:
    Problem:
      type: object
      required: [type, title, status, detail, code, severity, retryable]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string, description: For people.}
        code: {type: string, description: "Stable, such as IDConflict or QuotaExceeded."}
        severity: {type: string, enum: [Error, Warning]}
        retryable: {type: boolean, description: Whether the same request may succeed later.}
        line: {type: integer, description: "In a batch, the line of the message that was refused."}
        position: {type: integer, description: "In a batch, its place among the messages, from 1."}
    Next: {type: string, description: "Pass it as after until it is empty. A page before the last may be short, or empty."}
    Digest: {type: string, pattern: "^sha-256=:[A-Za-z0-9+/]{43}=:$", description: "The SHA-256 of a payload, as in RFC 9530."}
    Health: {type: string, enum: [up, down, paused, stopped]}
    Ref: {type: object, description: A message's identity., required: [from, id], properties: {from: {type: string}, id: {type: string}}}
    Receipt:
      type: object
      required: [id, from, to, state, duplicate, digest]
      properties:
        id: {type: string}
        from: {type: string}
        to: {type: string}
        state: {type: string, enum: [stored, forwarded, delivered, failed]}
        duplicate: {type: boolean, description: The node had the message already.}
        digest: {$ref: "#/components/schemas/Digest"}
    Event:
      type: object
      required: [node, event, at]
      properties:
        node: {type: string}
        event: {type: string}
        at: {type: string, format: date-time}
        code: {type: string}
        reason: {type: string}
    Status:
      allOf:
        - {$ref: "#/components/schemas/Receipt"}
        - type: object
          required: [trail]
          properties:
            group: {type: string}
            sequence: {type: integer}
            overdue: {type: boolean}
            reply: {type: string, description: The id of the first answer.}
            trail: {type: array, items: {$ref: "#/components/schemas/Event"}, description: What each hop did.}
    Envelope:
      type: object
      required: [id, from, to, size, digest]
      properties:
        id: {type: string}
        from: {type: string}
        to: {type: string}
        group: {type: string, description: The unit of order.}
        sequence: {type: integer}
        last: {type: boolean, description: It closes a numbered group.}
        conversation: {type: string}
        in_reply_to: {type: string}
        reply_wanted: {type: boolean}
        type: {type: string}
        content_type: {type: string}
        content_encoding: {type: string}
        size: {type: integer}
        digest: {$ref: "#/components/schemas/Digest"}
        idempotent: {type: boolean}
        expires: {type: string, format: date-time}
        properties: {type: object, additionalProperties: {type: string}}
        cloudevent: {type: object, additionalProperties: {type: string}}
        traceparent: {type: string}
        tracestate: {type: string}
        derived: {type: string, description: "Why a node made it from the message original: repeat, replay, notice or copy."}
        original: {type: string}
        subscription: {type: string}
        subscription_version: {type: integer}
        hops: {type: integer, description: The peer links and the webhook calls between Relays that it has crossed.}
    Definition:
      type: object
      properties:
        recipient: {type: string, description: Whose messages are copied. Only a dry run may leave it out.}
        filter: {type: string, description: An expression in CEL.}
        consumer: {$ref: "#/components/schemas/Consumer"}
        policy: {$ref: "#/components/schemas/Policy"}
        continuity:
          type: [object, string, "null"]
          additionalProperties: {type: string, enum: [Atomic, Unconstrained]}
          description: "What a change does to the copies that wait, by property; or that policy as XML."
    Consumer:
      type: object
      description: Exactly one of the three.
      properties:
        mailbox: {type: string}
        kafka: {type: object, required: [topic], properties: {topic: {type: string}}}
        webhook:
          type: object
          required: [url]
          properties:
            url: {type: string}
            signing_secret: {type: string, description: "Shown as [secret]."}
            headers: {type: object, additionalProperties: {type: string}}
    Policy:
      type: object
      properties:
        expiry: {type: string, description: "A duration such as 500ms, 30s or 2m."}
        retry:
          type: object
          properties:
            attempts: {type: integer}
            for: {type: string}
            interval: {type: string}
            max_interval: {type: string}
            backoff: {type: number}
    CutOver:
      type: object
      description: From where on a version judges messages.
      required: [position, at]
      properties:
        position: {type: integer}
        at: {type: string, format: date-time}
    Miss:
      type: object
      required: [from, id, at, version, reason]
      properties:
        from: {type: string}
        id: {type: string}
        at: {type: string, format: date-time}
        version: {type: integer}
        reason: {type: string}
    Misses:
      type: object
      description: Messages that were not copied.
      required: [count]
      properties:
        count: {type: integer}
        first: {$ref: "#/components/schemas/Miss"}
        last: {$ref: "#/components/schemas/Miss"}
    Subscription:
      allOf:
        - {$ref: "#/components/schemas/Definition"}
        - type: object
          required: [party, name, version, cut_over, etag, state, paused, copied, backlog, backlog_bytes, unjudged, filter_failures, over_quota, consumers]
          properties:
            party: {type: string}
            name: {type: string}
            version: {type: integer}
            cut_over: {$ref: "#/components/schemas/CutOver"}
            etag: {type: string}
            state: {type: string, enum: [active, paused, behind, full, revoked, failing, deleted]}
            paused: {type: boolean}
            reason: {type: string}
            copied: {type: integer}
            backlog: {type: integer}
            backlog_bytes: {type: integer}
            unjudged: {type: integer}
            filter_failures: {$ref: "#/components/schemas/Misses"}
            over_quota: {$ref: "#/components/schemas/Misses"}
            consumers:
              type: array
              items:
                allOf:
                  - {$ref: "#/components/schemas/Consumer"}
                  - type: object
                    required: [link, health, queued]
                    properties:
                      link: {type: string}
                      health: {$ref: "#/components/schemas/Health"}
                      last_error: {type: string}
                      queued: {type: integer}
    Subscriptions:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Subscription"}}
        next: {$ref: "#/components/schemas/Next"}
    Deletion:
      type: object
      required: [cut_over, waiting, discarded]
      properties:
        cut_over: {$ref: "#/components/schemas/CutOver"}
        waiting: {type: integer}
        discarded: {type: integer}
    DryRun:
      type: object
      required: [examined, matched, failed, next, items]
      properties:
        examined: {type: integer}
        matched: {type: integer}
        failed: {type: integer}
        next: {$ref: "#/components/schemas/Next"}
        items:
          type: array
          items:
            allOf:
              - {$ref: "#/components/schemas/Ref"}
              - type: object
                required: [stored_at, position]
                properties:
                  group: {type: string}
                  type: {type: string}
                  stored_at: {type: string, format: date-time}
                  position: {type: integer}
                  error: {type: string}

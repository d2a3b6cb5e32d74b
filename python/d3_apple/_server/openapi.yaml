openapi: 3.1.0
info:
  title: d3-apple
  description: Ask a Decision 3.0 model typed questions about text, images and video.
paths:
  /v1/systemone:
    post:
      operationId: systemOne
      summary: Answer questions about a state and its media
      description: >-
        Every question sees the state and all media. One bad question refuses the request, and
        nothing is ever truncated. A batch of `states` has one request's limits in all. The body
        may be compressed with zstd or gzip.
      security: [{}, {key: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Body"}
            example:
              state: I was charged twice for my subscription. I want my money back.
              questions:
                team:
                  type: choice
                  instructions: Which team should handle this?
                  criteria: {billing: null, shipping: null, technical: null}
                refund: {type: noul, instructions: "Does the customer want a refund?"}
                mood:
                  type: score
                  instructions: How upset is the customer?
                  criteria: [calm, annoyed, furious]
          multipart/form-data:
            schema:
              type: object
              required: [request]
              properties:
                request: {$ref: "#/components/schemas/Body"}
              additionalProperties:
                type: string
                format: binary
                description: An image, which an entry of `assets` names as its `part`.
            encoding:
              request: {contentType: application/json}
      responses:
        "200":
          description: An answer to each question, in the order asked.
          headers:
            x-request-id: {schema: {type: string}}
            x-typesafe-request-id: {schema: {type: string}, description: The same id.}
            server-timing: {schema: {type: string}, description: Milliseconds in each stage.}
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Response"
                  - $ref: "#/components/schemas/BatchResponse"
        "400": {$ref: "#/components/responses/Refusal", description: The compression is damaged.}
        "401": {$ref: "#/components/responses/Refusal", description: The key is missing or wrong.}
        "403": {$ref: "#/components/responses/Refusal", description: Another site's Host or Origin.}
        "404": {$ref: "#/components/responses/Refusal", description: Another model was named.}
        "408": {$ref: "#/components/responses/Refusal", description: The body came too slowly.}
        "413": {$ref: "#/components/responses/Refusal", description: The decoded body is too large.}
        "415": {$ref: "#/components/responses/Refusal", description: An unknown Content-Encoding.}
        "422": {$ref: "#/components/responses/Refusal", description: A bad question or media item.}
        "429": {$ref: "#/components/responses/Refusal", description: The queue is full.}
  /v1/models:
    get:
      operationId: listModels
      summary: Describe the loaded model
      security: [{}, {key: []}]
      responses:
        "200":
          description: A list of one.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Models"}
  /health:
    get:
      operationId: health
      summary: Answer once the model is loaded and warm
      responses:
        "200":
          description: The server is ready.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
  /metrics:
    get:
      operationId: metrics
      summary: Report Prometheus metrics
      security: [{}, {key: []}]
      responses:
        "200":
          description: Metrics in the text format.
          content:
            text/plain:
              schema: {type: string}
components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: Needed if the server was given a key.}
  responses:
    Refusal:
      description: The request was refused.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
  schemas:
    Body:
      anyOf:
        - $ref: "#/components/schemas/Request"
        - $ref: "#/components/schemas/Batch"
    Batch:
      type: object
      required: [states]
      properties:
        model: {$ref: "#/components/schemas/Request/properties/model"}
        states:
          type: object
          description: >-
            Requests by name, which share the batch's `model` and `assets` and have none of their
            own. Beside a whole request it is not answered, and `x_warnings` says so.
          minProperties: 1
          additionalProperties: {$ref: "#/components/schemas/Request"}
        assets: {$ref: "#/components/schemas/Request/properties/assets"}
    Request:
      type: object
      required: [questions]
      properties:
        model:
          type: [string, "null"]
          description: The model's short name, its Hub id, or `jev-latest`.
        state:
          description: Text or any JSON. It may be left out when there are media.
        questions:
          type: object
          minProperties: 1
          additionalProperties:
            oneOf:
              - $ref: "#/components/schemas/Choice"
              - $ref: "#/components/schemas/Noul"
              - $ref: "#/components/schemas/Score"
              - $ref: "#/components/schemas/Box"
              - $ref: "#/components/schemas/Track"
        images:
          type: [array, "null"]
          items: {$ref: "#/components/schemas/File"}
        videos:
          type: [array, "null"]
          items: {$ref: "#/components/schemas/Video"}
        files:
          type: [array, "null"]
          description: Images, or videos where the data URL says so.
          items: {$ref: "#/components/schemas/File"}
        assets:
          type: [object, "null"]
          description: >-
            Images by the placeholder that stands for each in the text. Each use in the state is
            one more image, which the prompt names `[image k]`. Object keys are left alone.
          additionalProperties: {$ref: "#/components/schemas/Asset"}
    Choice:
      type: object
      required: [type, criteria]
      properties:
        type: {const: choice}
        instructions: {description: Text or any JSON.}
        criteria:
          type: object
          description: Each option's name, with its description or null.
          minProperties: 1
          maxProperties: 255
    Noul:
      type: object
      required: [type]
      properties:
        type: {const: noul}
        instructions: {description: Text or any JSON.}
        criteria:
          type: [object, "null"]
          properties:
            "true": {description: What counts as yes.}
            "false": {description: What counts as no.}
          additionalProperties: false
    Score:
      type: object
      required: [type, criteria]
      properties:
        type: {const: score}
        instructions: {description: Text or any JSON.}
        criteria:
          type: array
          description: The levels, lowest first.
          minItems: 2
          maxItems: 10
          uniqueItems: true
    Box:
      type: object
      description: Where something is. Only for a model whose `question_types` has it.
      required: [type, instructions]
      properties:
        type: {const: box}
        instructions: {type: string, description: What to find.}
        at: {type: [number, "null"], minimum: 0, description: Seconds into the one video.}
    Track:
      type: object
      description: Where something is all through the one video. Only for a model that has it.
      required: [type, instructions]
      properties:
        type: {const: track}
        instructions: {type: string, description: What to follow.}
        rate: {type: [integer, "null"], minimum: 1, default: 1, description: "Boxes a second: 1 or 2."}
    File:
      description: A base64 data URL, or base64 alone. No path is read and no URL is fetched.
      anyOf:
        - type: string
        - {type: object, required: [url], properties: {url: {type: string}}}
        - {type: object, required: [image_url]}
        - {type: object, required: [video_url]}
    Frames:
      type: array
      description: Images of one size, half a second apart unless they have timestamps.
      minItems: 1
      items: {$ref: "#/components/schemas/File"}
    Video:
      anyOf:
        - $ref: "#/components/schemas/File"
        - $ref: "#/components/schemas/Frames"
        - type: object
          required: [frames]
          additionalProperties: false
          properties:
            frames: {$ref: "#/components/schemas/Frames"}
            timestamps: {type: array, items: {type: number}, description: "Seconds, in order."}
    Asset:
      type: object
      properties:
        type: {const: image}
        part: {type: string, description: The part of a multipart body that holds it.}
        data_base64: {type: string, description: "The image itself, in place of a part."}
    Response:
      type: object
      required: [model, answers, usage]
      additionalProperties: false
      properties:
        model: {type: string}
        answers:
          type: object
          additionalProperties:
            oneOf:
              - $ref: "#/components/schemas/ChoiceAnswer"
              - $ref: "#/components/schemas/NoulAnswer"
              - $ref: "#/components/schemas/ScoreAnswer"
              - $ref: "#/components/schemas/BoxAnswer"
              - $ref: "#/components/schemas/TrackAnswer"
        usage: {$ref: "#/components/schemas/Usage"}
        x_warnings: {$ref: "#/components/schemas/Warnings"}
    BatchResponse:
      type: object
      required: [model, states, usage]
      additionalProperties: false
      description: Its `usage` and `x_warnings` gather those of all the entries.
      properties:
        model: {type: string}
        states:
          type: object
          additionalProperties: {$ref: "#/components/schemas/Response"}
        usage: {$ref: "#/components/schemas/Usage"}
        x_warnings: {$ref: "#/components/schemas/Warnings"}
    Usage:
      type: object
      required: [input_tokens, output_tokens]
      properties:
        input_tokens: {type: integer}
        output_tokens: {const: 0}
    Warnings:
      type: array
      description: Present if the answer rests on altered input, such as a damaged video.
      items: {type: string}
    Probability: {type: number, minimum: 0, maximum: 1}
    Probabilities:
      type: object
      additionalProperties: {$ref: "#/components/schemas/Probability"}
    Confidence: {type: number, minimum: 0, maximum: 1, description: 1 - entropy / ln(options).}
    ChoiceAnswer:
      type: object
      required: [type, choice, probabilities, confidence]
      properties:
        type: {const: choice}
        choice: {type: string}
        probabilities: {$ref: "#/components/schemas/Probabilities"}
        confidence: {$ref: "#/components/schemas/Confidence"}
    NoulAnswer:
      type: object
      required: [type, noul]
      properties:
        type: {const: noul}
        noul: {$ref: "#/components/schemas/Probability", description: The probability of yes.}
    ScoreAnswer:
      type: object
      required: [type, score, probabilities, confidence, legend]
      properties:
        type: {const: score}
        score: {type: number, description: "The expected level, counted from 0."}
        probabilities: {$ref: "#/components/schemas/Probabilities"}
        confidence: {$ref: "#/components/schemas/Confidence"}
        legend: {type: object, additionalProperties: {type: string}}
    Located:
      type: object
      required: [box, confidence]
      properties:
        box:
          type: object
          description: Fractions of the image's height and width, from its top left corner.
          required: [top, bottom, left, right]
          additionalProperties: {type: number, minimum: 0, maximum: 1}
        confidence:
          $ref: "#/components/schemas/Probability"
          description: That the box overlaps the true one with an IoU of 0.5 or more.
        time: {type: number, description: Seconds into the video.}
    BoxAnswer:
      $ref: "#/components/schemas/Located"
      required: [type]
      properties:
        type: {const: box}
    TrackAnswer:
      type: object
      required: [type, track]
      properties:
        type: {const: track}
        track:
          type: array
          items:
            $ref: "#/components/schemas/Located"
            required: [time, visible]
            properties:
              visible: {$ref: "#/components/schemas/Probability", description: That it is in view.}
    Models:
      type: object
      required: [models]
      properties:
        models:
          type: array
          items:
            type: object
            required: [name, description, release_date]
            properties:
              name: {type: string}
              description: {type: string}
              release_date: {type: string, format: date, description: The date of its files here.}
              max_input_tokens: {type: integer}
              modalities: {type: array, items: {type: string}}
              question_types: {type: array, items: {type: string}}
    Health:
      type: object
      required: [status, model, authentication]
      properties:
        status: {const: ready}
        model: {type: string}
        max_input_tokens: {type: integer}
        modalities: {type: array, items: {type: string}}
        authentication: {type: boolean}
    Error:
      type: object
      required: [error, detail]
      properties:
        error: {type: string, description: One line that names the question or media item.}
        detail:
          oneOf:
            - type: array
              description: For a bad body, each error.
              items:
                type: object
                required: [loc, msg, type]
                properties:
                  loc: {type: array, items: {type: string}}
                  msg: {type: string}
                  type: {type: string}
            - type: object
              required: [error_type, message]
              properties:
                error_type: {type: string}
                message: {type: string}

version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENT_SERVICE
    - COMMENT_RPC
  except:
    # Enums nest in their messages, so that values are short to type.
    - ENUM_VALUE_PREFIX
    # Get, Create and Update return the resource itself.
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
breaking:
  use:
    # The strictest: generated code must go on compiling too.
    - FILE

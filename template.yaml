AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Rota, a serverless scheduler for AI agents' recurring work

Parameters:
  AlarmEmail:
    Type: String
    Default: ""
    AllowedPattern: ^([^@\s]+@[^@\s]+)?$
    Description: Address to subscribe to the alarm topic.
  LateAfterSeconds:
    Type: Number
    Default: 60
    MinValue: 1
    Description: Start delay that counts as late for the RunsLate alarm.
  FailedRunsThreshold:
    Type: Number
    Default: 1
    MinValue: 1
    Description: Failed runs, or notices that reach nobody, in 15 minutes that raise an alarm.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
    Description: Days for which logs are kept.
  HistoryDays:
    Type: Number
    Default: 90
    MinValue: 1
    MaxValue: 36500
    Description: Days for which runs are kept.

  WorkerConcurrency:
    Type: Number
    # Half of what an ordinary account allows. The executor and the API need their share.
    Default: 500
    MinValue: 2
    MaxValue: 1000
    Description: >-
      Most workers at once. Keep it to half of the account's Lambda concurrency: 5 in a new
      account that allows 10.
  WorkerMemoryMb:
    Type: Number
    Default: 1024
    MinValue: 512
    MaxValue: 10240
    Description: Memory of one worker, shared by its handlers.
  HandlerMemoryMb:
    Type: Number
    Default: 512
    MinValue: 128
    MaxValue: 10240
    Description: Memory limit of one handler process. Keep it below WorkerMemoryMb.
  ApiRequestsPerSecond:
    Type: Number
    Default: 50
    MinValue: 1
    Description: Request rate past which each API answers 429.
  PublicUrl:
    Type: String
    Default: ""
    AllowedPattern: ^(https://[\w.:-]+(/[\w.~%/-]*)?)?$
    ConstraintDescription: should be a URL with no query, such as https://rota.example.com
    Description: A domain of your own that leads to PublicApi. Empty for that API's own address.

  MaxActions:
    Type: String
    Default: ""
    AllowedPattern: ^\d{0,12}$
    Description: Most actions that one user may have. Empty for no limit, or 100 for an end user.
  MaxRunsPerDay:
    Type: String
    Default: ""
    AllowedPattern: ^\d{0,12}$
    Description: Most runs a day for one user. Empty for no limit.
  MaxConcurrentRuns:
    Type: String
    Default: ""
    AllowedPattern: ^([1-9]\d{0,2}|1000)?$
    Description: Most runs at once for one user, up to 1,000. Empty for no limit.
  MaxTokensPerDay:
    Type: String
    Default: ""
    AllowedPattern: ^\d{0,12}$
    Description: >-
      Most model tokens a day for one user. Empty for no limit, but an end user then gets 200,000
      of a stack's model that has no price.
  MaxUsdPerDay:
    Type: String
    Default: ""
    AllowedPattern: ^(\d{1,9}(\.\d+)?)?$
    Description: >-
      Most dollars of model calls a day for one user. Empty for no limit, but an end user then gets
      $1 of the stack's model.
  MaxSearchesPerDay:
    Type: String
    Default: ""
    AllowedPattern: ^\d{0,12}$
    Description: Most requests to Search a day for one user. Empty for no limit, or 100 for an end user.
  MinInterval:
    Type: String
    Default: ""
    AllowedPattern: ^([1-9]\d{0,3}[mhd])?$
    ConstraintDescription: should be minutes, hours or days, such as 15m
    Description: Shortest interval that a user may schedule, such as 15m. Empty for one minute.

  JwtIssuer:
    Type: String
    Default: ""
    AllowedPattern: ^(https://\S+)?$
    Description: Issuer of end users' tokens. Setting it adds a second API for them.
  JwtAudience:
    Type: String
    Default: ""
    Description: Audience that end users' tokens must name. Required with JwtIssuer.

  Model:
    Type: String
    Default: ""
    AllowedPattern: ^((anthropic|bedrock|openai):\S+)?$
    ConstraintDescription: should be bedrock:MODEL_ID, anthropic:NAME or openai:NAME
    Description: Default model, as bedrock:MODEL_ID, anthropic:NAME or openai:NAME. Empty for none.
  ModelUrl:
    Type: String
    Default: ""
    AllowedPattern: ^(https?://\S+)?$
    Description: Base URL of the model's endpoint. Set it for an openai or anthropic model only.
  ModelPrice:
    Type: String
    Default: ""
    AllowedPattern: ^(\d{1,9}(\.\d+)?(,\d{1,9}(\.\d+)?){1,3})?$
    ConstraintDescription: should be dollars a million tokens in and out, such as 3,15
    Description: The model's dollars a million tokens in and out, as 3,15. Empty for its list price.
  BedrockModelPrefix:
    Type: String
    Default: ""
    AllowedPattern: ^[\w.:-]*$
    Description: >-
      Lets the worker call only the Bedrock models whose ids start like this, such as
      amazon.nova. Empty for all of them if Model names Bedrock, and otherwise for none.
  Search:
    Type: String
    Default: ""
    NoEcho: true
    AllowedPattern: ^(tavily|https?://\S*\{query\}\S*)?$
    ConstraintDescription: should be tavily, or a URL with {query} in it
    Description: What an agent with no sources searches, as tavily or a feed's URL with {query}.
  MailFrom:
    Type: String
    Default: ""
    AllowedPattern: ^([^@\s<>]+@[^@\s<>]+)?$
    ConstraintDescription: should be a bare address, such as rota@example.com
    Description: Sender address, verified in SES. Empty for no mail.
  MailAllow:
    Type: String
    Default: ""
    Description: Comma-separated addresses and @domains that may be mailed.
  AllowNetworks:
    Type: String
    Default: ""
    AllowedPattern: ^[0-9A-Fa-f.:/, ]*$
    Description: Comma-separated CIDR ranges that handlers may reach besides public addresses.
  AllowCommands:
    Type: String
    Default: "0"
    AllowedValues: ["0", "1"]
    Description: 1 lets the command handler run programs in the worker, with the worker's role.
  AllowTargets:
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[^\s,]+(,arn:[^\s,]+)*)?$
    ConstraintDescription: should be ARNs, with commas and no spaces between them
    Description: >-
      Comma-separated ARNs, with * for any text, of the functions and state machines that actions
      may start.
  TrustedUsers:
    Type: String
    Default: ""
    Description: >-
      Comma-separated users, besides default, who may use commands and those targets, and are not
      held to end users' defaults.

  OtlpEndpoint:
    Type: String
    Default: ""
    AllowedPattern: ^(https?://\S+)?$
    Description: An OpenTelemetry collector's base URL, for traces over HTTP. Empty for none.
  OtlpHeaders:
    Type: String
    Default: ""
    NoEcho: true
    Description: Headers for that collector, as name=value with commas between them.

  HandlerModules:
    Type: String
    Default: ""
    AllowedPattern: ^[\w., ]*$
    Description: Comma-separated modules that define your own handlers.
  HandlerLayerArn:
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[\w-]+:lambda:[\w-]+:\d{12}:layer:[\w-]+:\d+)?$
    Description: Layer version that holds those modules and their dependencies.
  HandlerPolicyArn:
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[\w-]+:iam::(\d{12}|aws):policy/\S+)?$
    Description: Managed policy with the further permissions that your handlers need.

Rules:
  JwtNeedsAudience:
    RuleCondition: !Not [!Equals [!Ref JwtIssuer, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref JwtAudience, ""]]
        AssertDescription: JwtIssuer needs JwtAudience.

Conditions:
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasJwt: !Not [!Equals [!Ref JwtIssuer, ""]]
  # A model with no URL is Bedrock's.
  HasBedrock: !Or
    - !And [!Not [!Equals [!Ref Model, ""]], !Equals [!Ref ModelUrl, ""]]
    - !Not [!Equals [!Ref BedrockModelPrefix, ""]]
  HasMail: !Not [!Equals [!Ref MailFrom, ""]]
  HasPublicUrl: !Not [!Equals [!Ref PublicUrl, ""]]
  HasTargets: !Not [!Equals [!Ref AllowTargets, ""]]
  HasHandlerLayer: !Not [!Equals [!Ref HandlerLayerArn, ""]]
  HasHandlerPolicy: !Not [!Equals [!Ref HandlerPolicyArn, ""]]

Globals:
  Function:
    CodeUri: src/
    Runtime: python3.13
    Architectures: [arm64]
    MemorySize: 1024
    Layers:
      - !If [HasHandlerLayer, !Ref HandlerLayerArn, !Ref AWS::NoValue]
    # All the functions share these: under `sam local` the executor does the worker's job too.
    Environment:
      Variables:
        # Empty when deployed. `sam local` can override only what is declared here.
        AWS_ENDPOINT_URL: ""
        OTEL_EXPORTER_OTLP_ENDPOINT: !Ref OtlpEndpoint
        OTEL_EXPORTER_OTLP_HEADERS: !Ref OtlpHeaders
        OTEL_SERVICE_NAME: !Ref AWS::StackName
        POWERTOOLS_SERVICE_NAME: !Ref AWS::StackName
        ROTA_TABLE: !Ref ActionsTable
        ROTA_QUEUE_URL: !Ref WakeQueue
        ROTA_PUBLIC_URL: !If
          - HasPublicUrl
          - !Ref PublicUrl
          - !Sub https://${PublicApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
        ROTA_SECRETS_PATH: !Sub /rota/${AWS::StackName}
        ROTA_HISTORY_DAYS: !Ref HistoryDays
        ROTA_HANDLERS: !Ref HandlerModules
        ROTA_HANDLER_MEMORY_MB: !Ref HandlerMemoryMb
        ROTA_MAX_ACTIONS: !Ref MaxActions
        ROTA_MAX_RUNS_PER_DAY: !Ref MaxRunsPerDay
        ROTA_MAX_CONCURRENT_RUNS: !Ref MaxConcurrentRuns
        ROTA_MAX_TOKENS_PER_DAY: !Ref MaxTokensPerDay
        ROTA_MAX_USD_PER_DAY: !Ref MaxUsdPerDay
        ROTA_MAX_SEARCHES_PER_DAY: !Ref MaxSearchesPerDay
        ROTA_MIN_INTERVAL: !Ref MinInterval
        ROTA_MODEL: !Ref Model
        ROTA_MODEL_URL: !Ref ModelUrl
        ROTA_MODEL_PRICE: !Ref ModelPrice
        ROTA_SEARCH: !Ref Search
        ROTA_MAIL_FROM: !Ref MailFrom
        ROTA_MAIL_ALLOW: !Ref MailAllow
        ROTA_ALLOW_NETWORKS: !Ref AllowNetworks
        ROTA_ALLOW_COMMANDS: !Ref AllowCommands
        ROTA_ALLOW_TARGETS: !Ref AllowTargets
        ROTA_TRUSTED_USERS: !Ref TrustedUsers

Resources:
  ActionsTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: shard, AttributeType: "N"}
        - {AttributeName: wake, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema:
            - {AttributeName: shard, KeyType: HASH}
            - {AttributeName: wake, KeyType: RANGE}
          Projection: {ProjectionType: KEYS_ONLY}
      TimeToLiveSpecification: {AttributeName: expiresAt, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  WakeQueue:
    Type: AWS::SQS::Queue
    Properties:
      # Six worker timeouts, as AWS advises. Recovery does not wait for it: the executor's
      # sweep wakes whatever a dead worker left behind.
      VisibilityTimeout: 5400
      MessageRetentionPeriod: 86400
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  ExecutorFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Sends a wake-up for each action that is about to fall due
      Handler: rota.functions.executor.handler
      Timeout: 120
      Role: !GetAtt ExecutorRole.Arn
      LoggingConfig: {LogGroup: !Ref ExecutorLogs}
      Environment:
        Variables:
          ROTA_WORKER_FUNCTION: !Ref WorkerFunction
          ROTA_WORKER_CONCURRENCY: !Ref WorkerConcurrency
      # The next tick is the retry.
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Tick:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  # Roles are written out because SAM's own would reach every queue and log group in the account.
  ExecutorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: executor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ExecutorLogs.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem]
                Resource: !GetAtt ActionsTable.Arn
                Condition:
                  ForAllValues:StringEquals: {dynamodb:LeadingKeys: [executor]}
              - Effect: Allow
                Action: [dynamodb:Query]
                Resource: !Sub ${ActionsTable.Arn}/index/due
              - Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt WakeQueue.Arn
              - Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource: !GetAtt WorkerFunction.Arn

  ExecutorLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  WorkerFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Decides each woken action's slots and runs its handler
      Handler: rota.functions.worker.handler
      Timeout: 900
      MemorySize: !Ref WorkerMemoryMb
      Role: !GetAtt WorkerRole.Arn
      LoggingConfig: {LogGroup: !Ref WorkerLogs}
      # The worker feeds its own queue. Without this, Lambda drops every 16th wake-up of a chain.
      RecursiveLoop: Allow
      # For the executor's calls that warm a worker, which are of no use late.
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        WakeUps:
          Type: SQS
          Properties:
            Queue: !GetAtt WakeQueue.Arn
            BatchSize: 10
            # Any window can add 20 s on a quiet queue.
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref WorkerConcurrency}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: !If [HasHandlerPolicy, [!Ref HandlerPolicyArn], !Ref AWS::NoValue]
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt WorkerLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:DeleteItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !GetAtt ActionsTable.Arn
              - Effect: Allow
                Action:
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ReceiveMessage
                  - sqs:SendMessage
                Resource: !GetAtt WakeQueue.Arn
              - Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/rota/${AWS::StackName}/*
              - !If
                - HasBedrock
                - Effect: Allow
                  Action: [bedrock:InvokeModel, bedrock:InvokeModelWithResponseStream]
                  # An inference profile routes to its model in other Regions.
                  Resource:
                    - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/${BedrockModelPrefix}*
                    - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/*${BedrockModelPrefix}*
                    # Its id does not name its model, which the first line still has to allow.
                    - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:application-inference-profile/*
                    - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:project/default
                - !Ref AWS::NoValue
              - !If
                - HasMail
                - Effect: Allow
                  Action: [ses:SendEmail, ses:SendRawEmail]
                  # In the SES sandbox the recipient's identity is checked as well as the sender's.
                  Resource:
                    - !Sub arn:${AWS::Partition}:ses:${AWS::Region}:${AWS::AccountId}:identity/*
                    - !Sub arn:${AWS::Partition}:ses:${AWS::Region}:${AWS::AccountId}:configuration-set/*
                  Condition:
                    StringEquals: {ses:FromAddress: !Ref MailFrom}
                - !Ref AWS::NoValue
              - !If
                - HasTargets
                - Effect: Allow
                  Action: [lambda:InvokeFunction, states:DescribeStateMachine, states:StartExecution]
                  Resource: !Split [",", !Ref AllowTargets]
                - !Ref AWS::NoValue
              - !If
                - HasTargets
                - Effect: Allow
                  Action: [states:DescribeExecution, states:StopExecution]
                  # Each ...:stateMachine:NAME, as ...:execution:NAME:*
                  Resource: !Split
                    - ","
                    - !Join
                      - ":execution:"
                      - !Split
                        - ":stateMachine:"
                        - !Join ["", [!Join [":*,", !Split [",", !Ref AllowTargets]], ":*"]]
                - !Ref AWS::NoValue

  # Apart from the role, on which the worker's own ARN depends.
  WorkerSparesOwnFunctions:
    Type: AWS::IAM::Policy
    Condition: HasTargets
    Properties:
      Roles: [!Ref WorkerRole]
      PolicyName: spare-own-functions
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Action: [lambda:InvokeFunction]
            Resource:
              - !GetAtt ApiFunction.Arn
              - !GetAtt ExecutorFunction.Arn
              - !GetAtt HookFunction.Arn
              - !GetAtt WorkerFunction.Arn
              - !Sub ${ApiFunction.Arn}:*
              - !Sub ${ExecutorFunction.Arn}:*
              - !Sub ${HookFunction.Arn}:*
              - !Sub ${WorkerFunction.Arn}:*

  WorkerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  ApiFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Serves the HTTP API
      Handler: rota.functions.api.handler
      # API Gateway gives up at 30 s.
      Timeout: 29
      Role: !GetAtt ApiRole.Arn
      LoggingConfig: {LogGroup: !Ref ApiLogs}
      Events:
        EveryPath:
          Type: HttpApi
          Properties:
            # Without ApiId, SAM would put this route on a second, public API.
            ApiId: !Ref OperatorApi

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ApiLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:DeleteItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !GetAtt ActionsTable.Arn
              - Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt WakeQueue.Arn
              - Effect: Allow
                Action: [ssm:DeleteParameters, ssm:GetParametersByPath, ssm:PutParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/rota/${AWS::StackName}/users/*
              # Listing needs GetParametersByPath, and the default key lets any caller of that decrypt.
              - Effect: Deny
                Action: [kms:Decrypt]
                Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:${AWS::AccountId}:key/*
                Condition:
                  StringLike: {kms:ViaService: ssm.*}

  ApiLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # The same code, apart, since checking a signature takes a secret, and the API may read none.
  HookFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Takes the events that are posted to hooks
      Handler: rota.functions.api.handler
      Timeout: 29
      Role: !GetAtt HookRole.Arn
      LoggingConfig: {LogGroup: !Ref ApiLogs}

  HookRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: hook
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ApiLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:DeleteItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !GetAtt ActionsTable.Arn
              - Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt WakeQueue.Arn
              - Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/rota/${AWS::StackName}/users/*

  OperatorApi:
    Type: AWS::Serverless::HttpApi
    Properties:
      Auth:
        # The first line alone would leave every route public.
        EnableIamAuthorizer: true
        DefaultAuthorizer: AWS_IAM
      DefaultRouteSettings:
        ThrottlingRateLimit: !Ref ApiRequestsPerSecond
        ThrottlingBurstLimit: !Ref ApiRequestsPerSecond

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Call this Rota stack's API as an operator, on behalf of any user
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [execute-api:Invoke]
            Resource: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${OperatorApi}/*

  # The end users' API is made of plain resources, since SAM's own cannot be conditional.
  UserApi:
    Type: AWS::ApiGatewayV2::Api
    Condition: HasJwt
    Properties:
      Name: !Sub ${AWS::StackName}-users
      ProtocolType: HTTP

  UserApiAuthorizer:
    Type: AWS::ApiGatewayV2::Authorizer
    Condition: HasJwt
    Properties:
      ApiId: !Ref UserApi
      Name: jwt
      AuthorizerType: JWT
      IdentitySource: [$request.header.Authorization]
      JwtConfiguration:
        Issuer: !Ref JwtIssuer
        Audience: [!Ref JwtAudience]

  UserApiIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: HasJwt
    Properties:
      ApiId: !Ref UserApi
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt ApiFunction.Arn
      PayloadFormatVersion: "2.0"

  UserApiRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasJwt
    Properties:
      ApiId: !Ref UserApi
      RouteKey: $default
      AuthorizationType: JWT
      AuthorizerId: !Ref UserApiAuthorizer
      Target: !Sub integrations/${UserApiIntegration}

  UserApiStage:
    Type: AWS::ApiGatewayV2::Stage
    Condition: HasJwt
    Properties:
      ApiId: !Ref UserApi
      StageName: $default
      AutoDeploy: true
      DefaultRouteSettings:
        ThrottlingRateLimit: !Ref ApiRequestsPerSecond
        ThrottlingBurstLimit: !Ref ApiRequestsPerSecond

  UserApiPermission:
    Type: AWS::Lambda::Permission
    Condition: HasJwt
    Properties:
      FunctionName: !Ref ApiFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${UserApi}/*

  # For links and hooks, whose paths hold their own secrets. It has no default route, so it leads to
  # nothing else. Plain resources let the functions know its address, with no circle.
  PublicApi:
    Type: AWS::ApiGatewayV2::Api
    Properties:
      Name: !Sub ${AWS::StackName}-public
      ProtocolType: HTTP

  PublicApiIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref PublicApi
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt ApiFunction.Arn
      PayloadFormatVersion: "2.0"

  AnswerRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref PublicApi
      RouteKey: ANY /answer/{token}
      AuthorizationType: NONE
      Target: !Sub integrations/${PublicApiIntegration}

  HookIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref PublicApi
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt HookFunction.Arn
      PayloadFormatVersion: "2.0"

  HookRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref PublicApi
      RouteKey: ANY /hooks/{token}
      Target: !Sub integrations/${HookIntegration}

  HookPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref HookFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${PublicApi}/*

  PublicApiStage:
    Type: AWS::ApiGatewayV2::Stage
    DependsOn: [AnswerRoute, HookRoute]
    Properties:
      ApiId: !Ref PublicApi
      StageName: $default
      AutoDeploy: true
      RouteSettings:
        ANY /answer/{token}: {ThrottlingRateLimit: 20, ThrottlingBurstLimit: 200}
        ANY /hooks/{token}: {ThrottlingRateLimit: 200, ThrottlingBurstLimit: 2500}

  PublicApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref ApiFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${PublicApi}/*

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  ExecutorSilentAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No tick has finished for five minutes. See ExecutorSilent in docs/how-to/runbook.md.
      Namespace: Rota
      MetricName: Ticks
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ActionsOverdueAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Actions have been waiting for a worker for five minutes. See ActionsOverdue in docs/how-to/runbook.md.
      Namespace: Rota
      MetricName: OverdueActions
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  RunsLateAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: One run in ten is starting late. See RunsLate in docs/how-to/runbook.md.
      Namespace: Rota
      MetricName: RunDelaySeconds
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      ExtendedStatistic: p90
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: !Ref LateAfterSeconds
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  RunsFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Runs are failing. See RunsFailing in docs/how-to/runbook.md.
      Namespace: Rota
      MetricName: RunsFailed
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: !Ref FailedRunsThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  NoticesUntoldAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An action needs its owner, and no channel has told them. See NoticesUntold in docs/how-to/runbook.md.
      Namespace: Rota
      MetricName: NoticesUntold
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: !Ref FailedRunsThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SlotsMissedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Slots were skipped because nothing ran them in time. See SlotsMissed in docs/how-to/runbook.md.
      Namespace: Rota
      MetricName: SlotsMissed
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  UnreadableItemsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The table holds an item that this release cannot read. See UnreadableItems in docs/how-to/runbook.md.
      Namespace: Rota
      MetricName: UnreadableItems
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Wake-ups are in the dead-letter queue. See DeadLetters in docs/how-to/runbook.md.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  WorkerCrashingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A worker crashed, timed out or ran out of memory. See WorkerCrashing in docs/how-to/runbook.md.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref WorkerFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  WakeUpsDroppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda's loop detection is dropping wake-ups. See WakeUpsDropped in docs/how-to/runbook.md.
      Namespace: AWS/Lambda
      MetricName: RecursiveInvocationsDropped
      Dimensions: [{Name: FunctionName, Value: !Ref WorkerFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ApiFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The API is answering with server errors. See ApiFailing in docs/how-to/runbook.md.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions: [{Name: ApiId, Value: !Ref OperatorApi}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "alarm", "width": 24, "height": 3, "properties": {"title": "Alarms", "alarms": [
            "${ExecutorSilentAlarm.Arn}",
            "${ActionsOverdueAlarm.Arn}",
            "${RunsLateAlarm.Arn}",
            "${RunsFailingAlarm.Arn}",
            "${NoticesUntoldAlarm.Arn}",
            "${SlotsMissedAlarm.Arn}",
            "${UnreadableItemsAlarm.Arn}",
            "${DeadLettersAlarm.Arn}",
            "${WorkerCrashingAlarm.Arn}",
            "${WakeUpsDroppedAlarm.Arn}",
            "${ApiFailingAlarm.Arn}"]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Runs", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Rota", "RunsStarted", "service", "${AWS::StackName}"],
              ["Rota", "RunsSucceeded", "service", "${AWS::StackName}"],
              ["Rota", "RunsFailed", "service", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Start delay (seconds)", "region": "${AWS::Region}", "stat": "p50", "metrics": [
              ["Rota", "RunDelaySeconds", "service", "${AWS::StackName}"],
              ["Rota", "RunDelaySeconds", "service", "${AWS::StackName}", {"stat": "p99"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Not run", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Rota", "SlotsSkipped", "service", "${AWS::StackName}"],
              ["Rota", "SlotsMissed", "service", "${AWS::StackName}"],
              ["Rota", "UnreadableItems", "service", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Executor", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Rota", "Ticks", "service", "${AWS::StackName}"],
              ["Rota", "WakeUps", "service", "${AWS::StackName}"],
              ["Rota", "OverdueActions", "service", "${AWS::StackName}", {"stat": "Maximum"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Queues", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${WakeQueue.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadLetterQueue.QueueName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Workers at once", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
              ["AWS/Lambda", "ConcurrentExecutions", "FunctionName", "${WorkerFunction}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Function errors and throttles", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${ExecutorFunction}", {"label": "Executor errors"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${WorkerFunction}", {"label": "Worker errors"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${ApiFunction}", {"label": "Api errors"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${HookFunction}", {"label": "Hook errors"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${HookFunction}", {"label": "Hook throttles"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${ExecutorFunction}", {"label": "Executor throttles"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${WorkerFunction}", {"label": "Worker throttles"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${ApiFunction}", {"label": "Api throttles"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Table", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["AWS/DynamoDB", "ConsumedReadCapacityUnits", "TableName", "${ActionsTable}"],
              ["AWS/DynamoDB", "ConsumedWriteCapacityUnits", "TableName", "${ActionsTable}"],
              ["AWS/DynamoDB", "ReadThrottleEvents", "TableName", "${ActionsTable}"],
              ["AWS/DynamoDB", "WriteThrottleEvents", "TableName", "${ActionsTable}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Operator API", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["AWS/ApiGateway", "Count", "ApiId", "${OperatorApi}"],
              ["AWS/ApiGateway", "4xx", "ApiId", "${OperatorApi}"],
              ["AWS/ApiGateway", "5xx", "ApiId", "${OperatorApi}"]]}}
        ]}

Outputs:
  ApiUrl:
    Description: The operators' API, for ROTA_URL. Requests are signed with SigV4.
    Value: !Sub https://${OperatorApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
  UserApiUrl:
    Condition: HasJwt
    Description: The end users' API. Requests carry a bearer token.
    Value: !Sub https://${UserApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
  PublicApiId:
    Description: The API of links and hooks, to which a domain for PublicUrl must lead.
    Value: !Ref PublicApi
  OperatorPolicyArn:
    Description: Attach this to each role that operates the stack.
    Value: !Ref OperatorPolicy
  SecretsPath:
    Description: Where in Parameter Store the worker looks for secrets.
    Value: !Sub /rota/${AWS::StackName}
  TableName:
    Description: The actions table, which outlives the stack.
    Value: !Ref ActionsTable
  DeadLetterQueueUrl:
    Description: Wake-ups that failed five times.
    Value: !Ref DeadLetterQueue
  AlarmTopicArn:
    Description: Every alarm is published here.
    Value: !Ref AlarmTopic
  DashboardName:
    Description: The CloudWatch dashboard.
    Value: !Ref Dashboard

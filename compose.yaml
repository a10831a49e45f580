# Put POSTGRES_PASSWORD (letters and digits), LONGTALK_ADMIN_KEY and your provider's settings in `.env`, then:
#   docker compose up --build
x-longtalk: &longtalk
  build: .
  restart: unless-stopped
  # Longer than LONGTALK_DRAIN_SECONDS, so that open streams can end.
  stop_grace_period: 70s
  env_file:
    - path: .env
      required: false
  environment:
    LONGTALK_DATABASE_URL: postgresql://longtalk:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}@postgres/longtalk
    LONGTALK_REDIS_URL: redis://redis:6379
    LONGTALK_ADMIN_KEY: ${LONGTALK_ADMIN_KEY:?set LONGTALK_ADMIN_KEY in .env}
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    LONGTALK_MODEL:
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  api:
    <<: *longtalk
    command: [serve, --host, 0.0.0.0, --no-worker]
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *longtalk
    command: [worker]
    healthcheck:
      disable: true

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: longtalk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, longtalk]
      interval: 2s
      retries: 30

  # Redis holds only copies, so it needs no disk.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

volumes:
  postgres:

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY migrations migrations
COPY service service
RUN python -m venv /opt/longtalk && /opt/longtalk/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/longtalk /opt/longtalk
RUN useradd --uid 10001 --create-home longtalk && install -d -o longtalk -m 0700 /data
ENV PATH=/opt/longtalk/bin:$PATH LONGTALK_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
ENTRYPOINT ["longtalk"]
CMD ["serve", "--host", "0.0.0.0"]

FROM vllm/vllm-openai:v0.36.0

COPY pyproject.toml README.md LICENSE /tmp/treadle/
COPY engine /tmp/treadle/src/treadle/engine
COPY grammars /tmp/treadle/src/treadle/grammars
COPY serving /tmp/treadle/src/treadle/serving
COPY src/treadle/__init__.py src/treadle/testing.py src/treadle/py.typed /tmp/treadle/src/treadle/
# The vllm extra makes pip keep to what the image's own vLLM needs. vLLM would fetch missing kernels at its start.
RUN python3 -m pip install --no-cache-dir "/tmp/treadle[vllm,documents]" \
    && vllm download-kernels \
    && rm -r /tmp/treadle \
    && useradd --create-home --uid 10001 treadle \
    && install -d -o treadle -g treadle -m 700 /store

USER 10001
ENV HOME=/home/treadle \
    HF_HUB_OFFLINE=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    VLLM_NO_USAGE_STATS=1 \
    TREADLE_ENGINE=vllm \
    TREADLE_MODEL=/models/model \
    TREADLE_STORE=/store/runs.db \
    TREADLE_HOST=0.0.0.0 \
    TREADLE_PORT=8000

WORKDIR /home/treadle
VOLUME ["/models", "/store"]
EXPOSE 8000
HEALTHCHECK --start-period=15m --timeout=10s CMD ["python3", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['TREADLE_PORT'])); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["treadle"]
CMD ["serve"]

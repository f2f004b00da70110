# This image has the C compiler and the Python headers that Triton needs when vLLM starts. CUDA comes in the wheels.
FROM python:3.14

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
COPY requirements/gpu.txt /tmp/gpu.txt
# The second command is what `vllm download-kernels` runs. Without these kernels vLLM turns FlashInfer off.
RUN python3 -m pip install --no-deps -r /tmp/gpu.txt \
    && python3 -m flashinfer download-kernels \
    && rm /tmp/gpu.txt

COPY pyproject.toml README.md LICENSE /tmp/treadle/
COPY engine /tmp/treadle/src/treadle/engine
COPY grammars /tmp/treadle/src/treadle/grammars
COPY serving /tmp/treadle/src/treadle/serving
COPY src/treadle/__init__.py src/treadle/testing.py src/treadle/py.typed /tmp/treadle/src/treadle/
RUN python3 -m pip install --no-deps /tmp/treadle \
    && rm -r /tmp/treadle \
    && useradd --create-home --uid 10001 treadle \
    && install -d -o treadle -g treadle -m 700 /store

USER 10001
ENV HOME=/home/treadle \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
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

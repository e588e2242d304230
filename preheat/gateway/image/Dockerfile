# The proxy's own code is not here: preheat mounts it, so an upgrade needs no new image.
FROM python:3.13-slim
RUN python3 -m pip install --no-cache-dir --only-binary :all: \
    'aiohttp>=3.12,<4' 'prometheus-client>=0.20' 'uvloop>=0.21'

# Any Debian with Python 3.11 or later as `python` will do.
ARG BASE=python:3.11.14-slim-bookworm

FROM $BASE AS build
WORKDIR /source
COPY . .
# As constraints, the lock pins what Offramp needs without adding the development tools.
RUN python -m venv /opt/offramp \
    && /opt/offramp/bin/pip install --no-cache-dir --constraint requirements.lock . \
    && /opt/offramp/bin/python -c "import asyncio, shutil; from offramp.local import programs; \
shutil.copy(asyncio.run(programs.provide(programs.TEMPORAL))['temporal'], '/opt/offramp/bin')"

FROM $BASE
# ssh refuses to run as a user who has no entry in /etc/passwd.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-log-init --user-group --create-home offramp
COPY --from=build /opt/offramp /opt/offramp
ENV PATH=/opt/offramp/bin:$PATH HOME=/tmp
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
CMD ["offramp", "worker"]

ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY helm helm
COPY examples examples
COPY reconciler reconciler
RUN python -m venv --without-pip /opt/reconciler \
 && pip --python /opt/reconciler/bin/python install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
COPY --from=build /opt/reconciler /opt/reconciler
ENV PATH=/opt/reconciler/bin:$PATH PYTHONUNBUFFERED=1
# Numeric, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 9080 9089
ENTRYPOINT ["reconciler"]
CMD ["run"]

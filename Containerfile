# hostcheck for Kubernetes: the bundle on Debian. `make image` builds it with no registry.
# With Docker or Podman instead: make bundle && docker build --file Containerfile --tag hostcheck .
ARG BASE=debian:bookworm-slim
FROM ${BASE}
ADD dist/hostcheck-*-linux-*.tar.gz /opt/
RUN ln -s /opt/hostcheck-* /opt/hostcheck && ln -s /opt/hostcheck/hostcheck /usr/bin/
# The image holds no vendor's tool and no verbs library, so its own files must never pass for a host's.
ENV HOSTCHECK_HOST_ROOT=/host PATH=/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["hostcheck"]
CMD ["run"]

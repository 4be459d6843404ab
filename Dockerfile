FROM debian:bookworm-slim AS build
WORKDIR /src
COPY mk/packages.sh mk/
RUN mk/packages.sh build make
COPY . .
RUN make image-root DESTDIR=/image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV INFERD_HOST=0.0.0.0 INFERD_GRPC_PORT_IF_FREE=8001
# Only tritonserver opens 8002 unasked.
EXPOSE 8000 8001 8002
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s CMD ["/usr/bin/inferd", "health", "--find"]
ENTRYPOINT ["/usr/bin/inferd"]
CMD ["serve", "/models"]

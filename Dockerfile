# docker build -t relay --build-arg VERSION=v1.2.3 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH VERSION
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/ ./cmd/relay ./examples/receiver \
 && mkdir /out/empty

# The sample receiver of docker-compose.yml.
FROM gcr.io/distroless/static-debian12:nonroot AS receiver
COPY --from=build /out/receiver /usr/local/bin/
ENTRYPOINT ["receiver"]

FROM gcr.io/distroless/static-debian12:nonroot AS relay
COPY --from=build /out/relay /usr/local/bin/
# A new volume takes its owner from the directory that it covers.
COPY --from=build --chown=65532:65532 /out/empty /var/lib/relay
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["relay"]
CMD ["serve", "--config", "/etc/relay/relay.yaml", "--data", "/var/lib/relay/data"]

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /usr/local/bin/stele ./cmd/stele

# It has a shell, through which test harnesses start their emulators.
FROM debian:stable-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/stele /usr/local/bin/
RUN ln -s stele /usr/local/bin/gcloud && useradd --uid 65532 --create-home --home-dir /data stele
USER 65532
WORKDIR /data
VOLUME /data
# Stele refuses this address until it is given TLS and tokens, or --insecure.
ENV STELE_LISTEN=:8086
EXPOSE 8086
CMD ["stele", "serve"]

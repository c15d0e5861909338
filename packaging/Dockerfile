# The image holds only the static binary. Build it in a folder that has that as `limiter-agent`.
FROM scratch
COPY limiter-agent /usr/bin/limiter-agent
ENV PATH=/usr/bin
CMD ["limiter-agent", "--config", "/etc/limiter/limiter.toml"]

# From the repository's root:  docker build -f deploy/container/Dockerfile -t peakscale .
FROM python:3.12-slim
RUN --mount=type=bind,target=/source bash /source/deploy/container/install.sh /source /opt/peakscale
ENV PATH=/opt/peakscale/bin:$PATH
RUN useradd --uid 1000 --create-home peakscale
USER 1000
WORKDIR /home/peakscale
ENTRYPOINT ["/opt/peakscale/bin/with-kernels"]
CMD ["peakscale", "--help"]

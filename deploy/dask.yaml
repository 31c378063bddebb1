# Settings for a Dask cluster that runs peakscale. tls.sh copies them beside the certificate.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
  # Dask's HTTP servers are outside its TLS, and cannot be turned off. These serve nothing.
  scheduler:
    http:
      routes: []
    work-stealing-interval: 100ms
  worker:
    http:
      routes: []
    profile:
      enabled: false
    # Tasks leave nothing on a worker to spill, and a worker that paused would never have less to hold.
    memory:
      target: false
      spill: false
      pause: false
  nanny:
    pre-spawn-environ:
      # Dask's value hands each freed array back to the system, and the next one then faults its pages in.
      MALLOC_TRIM_THRESHOLD_: null

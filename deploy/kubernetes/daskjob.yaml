# A fit on the Dask operator. Set the image, and the input and output in the job's arguments.
# docs/kubernetes.md shows how to make the two secrets.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: peakscale
spec:
  job:
    spec:
      restartPolicy: OnFailure  # Each restart resumes.
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      volumes: &volumes
        - name: tls
          secret: {secretName: peakscale-tls, defaultMode: 0440}
      containers:
        - name: job
          image: &image registry.example.com/peakscale:0.2.0
          args:
            - peakscale
            - fit
            - s3://my-bucket/rows/
            - --output=s3://my-bucket/run
            - --scheduler=tls://peakscale-scheduler:8786
            - --worker-wait=1800
          envFrom: &bucket
            - secretRef: {name: peakscale-s3}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/dask, readOnly: true}
          resources:
            requests: {cpu: "1", memory: 4Gi}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --protocol=tls, --host=$(POD_IP), --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              env:
                - name: POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              volumeMounts: *mounts
              resources:
                requests: {cpu: "1", memory: 2Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: peakscale
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 8
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=2, --memory-limit=4GiB, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              env:
                # The operator would fill in a tcp:// address.
                - {name: DASK_SCHEDULER_ADDRESS, value: "tls://peakscale-scheduler:8786"}
              envFrom: *bucket
              volumeMounts: *mounts
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}

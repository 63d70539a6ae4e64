# For the Dask Kubernetes operator. The secret dwsl-storage holds the AWS_* variables and BUCKET.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dwsl
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: dwsl:0.1.0
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          livenessProbe:
            httpGet: {port: http-dashboard, path: /health}
            initialDelaySeconds: 15
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: dwsl
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: dwsl:0.1.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GiB]
          envFrom:
            - secretRef: {name: dwsl-storage}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}

# The `edits` example, beside a release of the chart that is called `millstream`. It needs the Secret
# `edits` with a `password`, and the user and ACLs of examples/secured/resources.yaml.
#
# This app stops at the end of its input, and goes on from there the next time, so it is a CronJob.
# docs/kubernetes.md says what to change for one that keeps running.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: edits-state
spec:
  # The state can be rebuilt from the log. Keeping it only saves that time.
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: edits
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app.kubernetes.io/name: edits
        spec:
          restartPolicy: OnFailure
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 65532
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: edits
              image: edits:0.1.0
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              env:
                - name: NAMESPACE
                  valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
                - { name: MILLSTREAM_LOG, value: "millstream.$(NAMESPACE).svc:9092" }
                - { name: MILLSTREAM_TLS_CA, value: /etc/edits/ca/ca.crt }
                - { name: MILLSTREAM_USER, value: edits }
                - { name: MILLSTREAM_PASSWORD_FILE, value: /etc/edits/login/password }
                - { name: MILLSTREAM_STATE_DIR, value: /var/lib/edits }
              resources:
                requests: { cpu: 100m, memory: 256Mi }
              volumeMounts:
                - { name: state, mountPath: /var/lib/edits }
                - { name: ca, mountPath: /etc/edits/ca, readOnly: true }
                - { name: login, mountPath: /etc/edits/login, readOnly: true }
          volumes:
            - { name: state, persistentVolumeClaim: { claimName: edits-state } }
            - { name: login, secret: { secretName: edits } }
            # Only the CA. The rest of this Secret would let the app act as a node.
            - name: ca
              secret:
                secretName: millstream-tls
                items: [{ key: ca.crt, path: ca.crt }]

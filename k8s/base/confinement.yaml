# Patched into every pod.
- {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
# Links would set variables such as MINIO_PORT, among those that the programs read.
- {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
- {op: add, path: /spec/template/spec/securityContext/runAsNonRoot, value: true}
- {op: add, path: /spec/template/spec/securityContext/seccompProfile, value: {type: RuntimeDefault}}
# Otherwise each start makes a volume's files group-writable, and the code cache trusts no such file.
- {op: add, path: /spec/template/spec/securityContext/fsGroupChangePolicy, value: OnRootMismatch}
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
- {op: add, path: /spec/template/spec/volumes/-, value: {name: tmp, emptyDir: {}}}
- {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: tmp, mountPath: /tmp}}

# The provisioner ignores a claim's source, so a clone or a restore would be an empty volume.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: coven-local-path
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumeclaims]}
  matchConditions:
    - name: wants-a-new-local-volume
      expression: "object.spec.?storageClassName.orValue('') == 'local-path' && object.spec.?volumeName.orValue('') == ''"
  validations:
    # The API server has copied dataSource to dataSourceRef by now.
    - expression: "!has(object.spec.dataSourceRef) || !(object.spec.dataSourceRef.kind in ['PersistentVolumeClaim', 'VolumeSnapshot'])"
      message: the class local-path cannot clone a claim or restore a snapshot, and would give an empty volume; name a class that can, or copy the files with a pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: coven-local-path
spec:
  policyName: coven-local-path
  validationActions: [Deny]

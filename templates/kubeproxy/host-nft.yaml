# With proxy-nft set to host, kube-proxy finds first the copy of the machine's nft
# that the node's agent keeps. The agent's own program starts that copy.
kind: DaemonSet
name: kube-proxy
merge:
  spec:
    template:
      spec:
        containers:
          - name: kube-proxy
            env:
              - name: PATH
                value: /opt/coven/nft:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
            volumeMounts:
              - {name: coven, mountPath: /opt/coven, readOnly: true}
        volumes:
          - name: coven
            hostPath: {path: /opt/coven, type: Directory}

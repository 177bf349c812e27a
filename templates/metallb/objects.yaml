# The speakers watch each other, and one takes over the addresses of another that it finds dead.
# With memberlist's usual timers that can take half a minute. These keep it to a few seconds.
apiVersion: v1
kind: ConfigMap
metadata:
  name: metallb-memberlist-config
data:
  config.json: |
    {
      "ProbeInterval": "500ms", "ProbeTimeout": "300ms", "IndirectChecks": 3, "DisableTcpPings": false,
      "SuspicionMult": 4, "SuspicionMaxTimeoutMult": 2, "AwarenessMaxMultiplier": 3,
      "GossipInterval": "200ms", "GossipNodes": 3, "GossipToTheDeadTime": "30s", "RetransmitMult": 4,
      "GossipVerifyIncoming": true, "GossipVerifyOutgoing": true, "EnableCompression": true,
      "PushPullInterval": "30s", "TCPTimeout": "10s", "QueueCheckInterval": "30s",
      "HandoffQueueDepth": 1024, "UDPBufferSize": 1400
    }

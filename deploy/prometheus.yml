# An example for Prometheus. Put your ResourceManager's address in place of head.example:8130, and beside
# this file put keys/ca.crt, and the output of `ryarn user add prometheus --metrics` as ryarn.token.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: ryarn-resourcemanager
    scheme: https
    authorization: &token { type: Bearer, credentials_file: ryarn.token }
    tls_config: &tls { ca_file: ca.crt, server_name: metrics.ryarn }
    static_configs:
      - targets: ["head.example:8130"] # and any standbys

  - job_name: ryarn-node
    scheme: https
    authorization: *token
    tls_config: *tls
    http_sd_configs: # one for each ResourceManager
      - url: https://head.example:8130/metrics/nodes
        authorization: *token
        tls_config: *tls

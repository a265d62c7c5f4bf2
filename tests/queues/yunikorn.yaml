partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
    queues:
      - name: root
        queues:
          - name: etl
            maxapplications: 20
            resources:
              guaranteed: { vcore: 40, memory: 160Gi }
              max: { vcore: 100000m, memory: 400G }
            properties:
              application.sort.policy: fifo
          - name: lab
            submitacl: "*"
            queues:
              - name: notebooks
                limits:
                  - users: ["*"]
                    maxresources: { vcore: 8 }

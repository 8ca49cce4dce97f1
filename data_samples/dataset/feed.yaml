# Synthetic. events.jsonl is the log of the trainer that the sample profile loader_stall shows.
epoch:
  epoch_class: TimelyEpochAccessor
  model_root_path: ./out
  train_time_interval: 600
  time_zone_seconds: 28800
dataset:
  data_list:
    clicks:
      prefetch_num: 3
      root_path: [./web, ./app]
      data_spit_interval: 300
      data_path_formater: '%Y%m%d/%H%M'
      data_reader: LineDataReader
      done_file: _DONE
      filename_prefix: part
      pipeline_cmd: cat
      parser: {class: LineDataParser}
      shuffler: {class: LocalShuffler}

# A streaming codec in four graphs, with no source model. docs/tasks/streaming-codec.md explains it.
# It needs your folder codec/, beside this file, with ssl.onnx, encode.onnx, decode.onnx,
# global.onnx and meta.json. Each <name>_quant.onnx in it is compared with its FP32 sibling.
models:
  codec:
    artifacts: codec/
    axes:  # "graph/*" is that graph's dynamic axis; the names on the right are meta.json's
      batch: 1
      ssl/*: ssl_in_16k
      encode/*: enc_tokens * downsample_factor
      decode/*: dec_tokens
      global/*: enc_tokens * downsample_factor  # if yours takes audio: ssl_in_16k
    pipelines:
      stream:
        graphs: [ssl, encode, decode]
        once: [global]
        window: chunk * downsample_factor * wavlm_hop / ssl_sample_rate
        # To run the graphs chained, and measure the real-time factor rather than add it up:
        # chain:
        #   cut: {audio.1: chunk * downsample_factor * wavlm_hop}
        #   feed: {encode/local: ssl/features, decode/indices: encode/tokens}
        #   buffer: {decode/indices.0: dec_tokens}
        #   state: {decode/cache: decode/next_cache}  # if yours has any

backends: [onnxruntime]

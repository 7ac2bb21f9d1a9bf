// `turnlog run` gives this to the pi coding agent, to send its providers' calls to the gateway.

export default function (pi) {
  for (const [provider, baseUrl] of Object.entries(JSON.parse(process.env.TURNLOG_RUN_ADDRESSES))) {
    pi.registerProvider(provider, { baseUrl });
  }
}

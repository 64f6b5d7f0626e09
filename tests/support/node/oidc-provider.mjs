// The npm package `oidc-provider` on loopback, with its own login and consent pages.
// Its one argument names a JSON file, which is read again for each request.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const settings = () => JSON.parse(readFileSync(process.argv[2], "utf8"));
const { modules, port, client } = settings();
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ ...client, grant_types: ["authorization_code", "refresh_token"] }],
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["name", "groups"] },
  async findAccount(context, sub) {
    const claims = settings().accounts[sub];
    return claims ? { accountId: sub, claims: async () => ({ sub, ...claims }) } : undefined;
  },
  async issueRefreshToken(context, client, code) {
    const { refreshTokens } = settings();
    return refreshTokens === "standard" ? code.scopes.has("offline_access") : refreshTokens === "always";
  },
  rotateRefreshToken: true,
});
provider.use(async (context, next) => {
  const { ignoresPrompt, tokenFailure } = settings();
  if (ignoresPrompt && context.path === "/auth") {
    const { prompt, ...rest } = context.query;
    context.query = rest;
  }
  if (tokenFailure && context.path === "/token") {
    [context.status, context.body] = tokenFailure;
    return;
  }
  await next();
});
provider.on("server_error", (context, error) => console.error(error));
provider.listen(port, "127.0.0.1");

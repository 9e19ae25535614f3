import { type FormEvent, useEffect, useState } from "react";
import { asApiError, signIn, token, wasSignedOut } from "../api/client";
import { Command } from "../components/Copy";
import { Loading, Notice } from "../components/States";
import { replace, useRoute, useTitle } from "../lib/route";
import { useStore } from "../lib/store";

/** Stands in for any page while there is no session, so that a link from an alert still leads to its job. */
export function SignIn(): JSX.Element {
  const { path, query } = useRoute();
  const code = path === "/sign-in" ? query.get("code") : null;
  const [secret, setSecret] = useState("");
  const [refusal, setRefusal] = useState("");
  const hasEnded = useStore(wasSignedOut);
  useTitle("Sign in");

  useEffect(() => {
    if (path !== "/sign-in") return;
    const explain = (error: unknown): void => {
      const { status, message } = asApiError(error);
      if (!token.get()) setRefusal(status === 401 ? "That link has been used or has expired. Get a new one." : message);
    };
    (code ? signIn(code).catch(explain) : Promise.resolve()).then(() => replace("#/jobs"));
  }, [path, code]);

  function submit(event: FormEvent): void {
    event.preventDefault();
    signIn(secret.trim().replace(/^.*[?]code=/, "")).catch((error) => {
      const { status, message } = asApiError(error);
      setRefusal(
        status === 401 ? "The server does not know that token or link. Copy it again, or get a new one." : message,
      );
    });
  }

  if (code) return <Loading label="Signing in" />;
  return (
    <main className="sign-in">
      <form className="card card-body stack" onSubmit={submit}>
        <h1 className="brand">
          <img src="icon.svg" alt="" /> Sign in to hone
        </h1>
        {refusal ? (
          <Notice tone="bad">{refusal}</Notice>
        ) : (
          hasEnded && <Notice tone="warn">Your session has ended. Sign in again.</Notice>
        )}
        <p>On the server's machine, this prints a link that signs you in:</p>
        <Command text="hone dashboard" />
        <label className="field">
          <span>Token or link</span>
          <input
            type="password"
            required
            autoComplete="off"
            value={secret}
            onChange={(event) => setSecret(event.target.value)}
          />
        </label>
        <button type="submit" className="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}

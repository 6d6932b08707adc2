FROM python:3.11-slim

# The default SQLite file lands under XDG_DATA_HOME, so a volume at /data keeps it.
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 XDG_DATA_HOME=/data
RUN useradd --uid 10001 bot && install -d -o bot /data

COPY requirements.txt /src/
RUN pip install -r /src/requirements.txt
COPY . /src
RUN pip install --no-deps /src

USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 3000
ENTRYPOINT ["cognipeer-slack"]
CMD ["run"]
